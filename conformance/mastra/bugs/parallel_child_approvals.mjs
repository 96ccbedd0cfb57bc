// Mastra: if two parallel delegations both wait for approval, `approveToolCallGenerate` for one of them executes its
// tool and then throws an internal error, instead of returning the approval that is still pending.
//
// Install @mastra/core, @mastra/libsql and zod next to this file, and run it.
// It exits with status 1 if the bug is present.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { LibSQLStore } from "@mastra/libsql";
import { z } from "zod";

let itemCount = 0;

/**
 * @param {string} name
 * @param {object} input
 */
function createCall(name, input) {
  const call = { type: "function_call", name, arguments: JSON.stringify(input), status: "completed" };
  return { ...call, id: `fc_${++itemCount}`, call_id: `call_${itemCount}` };
}

/**
 * Returns two delegations for the supervisor, a call of `refund` for the child, and text after a tool result.
 * @param {{ input: { type?: string }[], tools: { name: string }[] }} request
 */
function createOutput({ input, tools }) {
  if (input.at(-1)?.type === "function_call_output") {
    const content = [{ type: "output_text", text: "Done.", annotations: [] }];
    return [{ type: "message", id: `msg_${++itemCount}`, role: "assistant", content }];
  }
  if (tools[0].name === "refund") return [createCall("refund", {})];
  return ["Refund order 1.", "Refund order 2."].map((prompt) => createCall("agent-orders", { prompt }));
}

const server = createServer(async (request, response) => {
  const output = createOutput(Object(await json(request)));
  const usage = { input_tokens: 1, output_tokens: 1 };
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify({ id: `resp_${itemCount}`, created_at: 0, model: "gpt-5", output, usage }));
});
await once(server.listen(0, "127.0.0.1"), "listening");
process.env.OPENAI_BASE_URL = `http://127.0.0.1:${Object(server.address()).port}/v1`;
process.env.OPENAI_API_KEY = "unused";

let refundCount = 0;
const refund = createTool({
  id: "refund",
  description: "Refunds the order.",
  inputSchema: z.object({}),
  requireApproval: true,
  execute: async () => `Refund ${++refundCount} is complete.`,
});
const settings = { model: "openai/gpt-5", instructions: "You staff a support desk." };
const orders = new Agent({ ...settings, id: "orders", name: "orders", description: "Refunds.", tools: { refund } });
const desk = new Agent({ ...settings, id: "desk", name: "desk", agents: { orders } });
const mastra = new Mastra({ agents: { desk }, storage: new LibSQLStore({ id: "desk", url: ":memory:" }) });
const agent = mastra.getAgent("desk");

let result = await agent.generate("Refund both orders.");
try {
  while (result.finishReason === "suspended") {
    const { toolCallId } = result.suspendPayload;
    result = await agent.approveToolCallGenerate({ runId: String(result.runId), toolCallId });
  }
} catch (error) {
  console.error(`approveToolCallGenerate threw ${error}`);
}
if (refundCount !== 2) console.error(`BUG: ${refundCount} of 2 refunds executed`);
process.exit(refundCount === 2 ? 0 : 1);
