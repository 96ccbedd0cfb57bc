// A travel agency on the Vercel AI SDK, whose planner has a second agent book the hotel.
//
// The bug: the booker is not given the abort signal, so it goes on booking after the traveller has cancelled.

import { openai } from "@ai-sdk/openai";
import { ToolLoopAgent, tool } from "ai";
import * as stormlab from "stormlab";
import { z } from "zod";

const FIXED = process.argv.includes("--fixed");

const booker = new ToolLoopAgent({
  model: openai("gpt-5"),
  instructions: "You book hotels.",
  tools: {
    find_rooms: tool({
      description: "Lists the free rooms in a city.",
      inputSchema: z.object({ city: z.string() }),
      execute: stormlab.tool("find_rooms", async ({ city }) => `Two rooms are free in ${city}.`),
    }),
    book_room: tool({
      description: "Books a room.",
      inputSchema: z.object({ room: z.string() }),
      execute: stormlab.tool("book_room", async ({ room }) => `Booked ${room}.`),
    }),
  },
});

const planner = new ToolLoopAgent({
  model: openai("gpt-5"),
  instructions: "You plan trips.",
  tools: {
    ask_booker: tool({
      description: "Has the booker book a hotel.",
      inputSchema: z.object({ wish: z.string() }),
      execute: async ({ wish }, { abortSignal }) => {
        const booking = await booker.generate({ prompt: wish, abortSignal: FIXED ? abortSignal : undefined });
        return booking.text;
      },
    }),
  },
});

stormlab.main(async (task) => {
  const plan = await planner.generate({ prompt: task.input, abortSignal: task.signal });
  return plan.text;
});
