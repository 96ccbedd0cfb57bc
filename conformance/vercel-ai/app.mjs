// A support desk on the Vercel AI SDK: subagents as tools and `toolApproval`.
// The package has no session store, so the history is in memory.

import { openai } from "@ai-sdk/openai";
import { isStepCount, tool, ToolLoopAgent } from "ai";
import * as stormlab from "stormlab";
import { z } from "zod";

// The timeout of a step includes its retries and its tools, and therefore a whole run of a subagent.
// It does not apply to `refund`, because an approved call executes before the first step.
const settings = { model: openai("gpt-5"), stopWhen: isStepCount(10), timeout: { stepMs: 150_000 } };
/** @type {Map<string, import("ai").ModelMessage[]>} */
const histories = new Map();

const findOrder = tool({
  description: "Returns the status of an order.",
  inputSchema: z.object({ order: z.string() }),
  execute: stormlab.tool("find_order", async ({ order }) => `Order ${order} was delivered.`),
});
const searchTerms = tool({
  description: "Searches the terms of sale.",
  inputSchema: z.object({ query: z.string() }),
  execute: stormlab.tool("search_terms", async ({ query }) => `One clause mentions ${query}.`),
});
const refund = tool({
  description: "Refunds an order in full.",
  inputSchema: z.object({ order: z.string() }),
  execute: stormlab.tool("refund", async ({ order }) => `Refunded ${order}.`),
});

/**
 * @param {string} instructions
 * @param {import("ai").ToolSet} tools
 */
function createSubagentTool(instructions, tools) {
  const subagent = new ToolLoopAgent({ ...settings, instructions, tools });
  return tool({
    description: "Asks a specialist.",
    inputSchema: z.object({ question: z.string() }),
    execute: async ({ question }, { abortSignal }) => (await subagent.generate({ prompt: question, abortSignal })).text,
  });
}

const coordinator = new ToolLoopAgent({
  ...settings,
  instructions: "You coordinate a support desk.",
  tools: {
    ask_orders: createSubagentTool("You look up orders.", { find_order: findOrder }),
    ask_policy: createSubagentTool("You explain the refund policy.", { search_terms: searchTerms }),
    refund,
  },
  toolApproval: { refund: "user-approval" },
});

stormlab.main(async ({ input, user, thread, signal }) => {
  const sessionId = JSON.stringify([user, thread]);
  const messages = [...(histories.get(sessionId) ?? [])];
  messages.push({ role: "user", content: input });
  for (;;) {
    const result = await coordinator.generate({ messages, abortSignal: signal });
    messages.push(...result.responseMessages);
    /** @type {import("ai").ToolApprovalResponse[]} */
    const decisions = [];
    for (const part of result.content) {
      if (part.type !== "tool-approval-request") continue;
      const approved = await stormlab.approve(part.toolCall.toolName, Object(part.toolCall.input), { signal });
      decisions.push({ type: "tool-approval-response", approvalId: part.approvalId, approved });
    }
    if (decisions.length === 0) {
      histories.set(sessionId, messages);
      return new stormlab.Outcome(result.finishReason === "stop" && result.text ? "complete" : "failed", result.text);
    }
    messages.push({ role: "tool", content: decisions });
  }
});
