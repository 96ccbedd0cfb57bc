// A support desk on Mastra: subagents, `requireApproval`, and memory in a LibSQL file.

import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { LibSQLStore } from "@mastra/libsql";
import { Memory } from "@mastra/memory";
import * as stormlab from "stormlab";
import { z } from "zod";

const settings = {
  model: "openai/gpt-5",
  maxRetries: 2,
  defaultOptions: { maxSteps: 10, modelSettings: { timeout: { stepMs: 150_000 } } },
};

const findOrder = createTool({
  id: "find_order",
  description: "Returns the status of an order.",
  inputSchema: z.object({ order: z.string() }),
  execute: stormlab.tool("find_order", async ({ order }) => `Order ${order} was delivered.`),
});
const searchTerms = createTool({
  id: "search_terms",
  description: "Searches the terms of sale.",
  inputSchema: z.object({ query: z.string() }),
  execute: stormlab.tool("search_terms", async ({ query }) => `One clause mentions ${query}.`),
});
const refund = createTool({
  id: "refund",
  description: "Refunds an order in full.",
  inputSchema: z.object({ order: z.string() }),
  requireApproval: true,
  execute: stormlab.tool("refund", async ({ order }) => `Refunded ${order}.`),
});

const orders = new Agent({
  ...settings,
  id: "orders",
  name: "orders",
  description: "Looks up orders.",
  instructions: "You look up orders.",
  tools: { find_order: findOrder },
});
const policy = new Agent({
  ...settings,
  id: "policy",
  name: "policy",
  description: "Explains the refund policy.",
  instructions: "You explain the refund policy.",
  tools: { search_terms: searchTerms },
});
const coordinator = new Agent({
  ...settings,
  id: "coordinator",
  name: "coordinator",
  instructions: "You coordinate a support desk.",
  agents: { orders, policy },
  tools: { refund },
  memory: new Memory(),
});
const mastra = new Mastra({ agents: { coordinator }, storage: new LibSQLStore({ id: "desk", url: "file:mastra.db" }) });

stormlab.main(async ({ input, user, thread, signal }) => {
  const agent = mastra.getAgent("coordinator");
  const options = { memory: { resource: user, thread: JSON.stringify([user, thread]) }, abortSignal: signal };
  let result = await agent.generate(input, options);
  while (result.finishReason === "suspended") {
    const { toolCallId, toolName, args } = result.suspendPayload;
    const decision = { ...options, runId: String(result.runId), toolCallId };
    const isApproved = await stormlab.approve(toolName, args, { signal });
    result = await (isApproved ? agent.approveToolCallGenerate(decision) : agent.declineToolCallGenerate(decision));
  }
  signal.throwIfAborted();
  return new stormlab.Outcome(result.finishReason === "stop" && result.text ? "complete" : "failed", result.text);
});
