// One agent that delegates to many, on the Vercel AI SDK. The command-line argument is the worker count.

import { openai } from "@ai-sdk/openai";
import { ToolLoopAgent, tool } from "ai";
import * as stormlab from "stormlab";
import { z } from "zod";

const model = openai.chat("gpt-5");
const inputSchema = z.object({ goal: z.string() });

const workers = Array.from({ length: Number(process.argv[2]) }, (_, number) => {
  const name = `worker_${number}`;
  const worker = new ToolLoopAgent({ model, instructions: `You are ${name}.` });
  return [name, tool({ inputSchema, execute: async ({ goal }) => (await worker.generate({ prompt: goal })).text })];
});
const lead = new ToolLoopAgent({ model, instructions: "You are lead.", tools: Object.fromEntries(workers) });

stormlab.main(async (task) => (await lead.generate({ prompt: task.input })).text);
