// Mastra: after an approval request is left unanswered, each later message of the thread sends OpenAI a reasoning item
// without the tool call that followed it. The Responses API refuses such a request with status 400.
//
// Install @mastra/core, @mastra/memory, @mastra/libsql and zod next to this file, and run it.
// It exits with status 1 if the bug is present.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { LibSQLStore } from "@mastra/libsql";
import { Memory } from "@mastra/memory";
import { z } from "zod";

const toolCallOutput = [
  { type: "reasoning", id: "rs_1", summary: [] },
  { type: "function_call", id: "fc_1", call_id: "call_1", name: "refund", arguments: "{}", status: "completed" },
];
const text = { type: "output_text", text: "Done.", annotations: [] };
const textOutput = [{ type: "message", id: "msg_1", role: "assistant", content: [text] }];

/** @type {{ input: { id?: string, call_id?: string }[] }[]} */
const requests = [];
const server = createServer(async (request, response) => {
  requests.push(Object(await json(request)));
  const output = requests.length === 1 ? toolCallOutput : textOutput;
  const usage = { input_tokens: 1, output_tokens: 1 };
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify({ id: `resp_${requests.length}`, created_at: 0, model: "gpt-5", output, usage }));
});
await once(server.listen(0, "127.0.0.1"), "listening");
process.env.OPENAI_BASE_URL = `http://127.0.0.1:${Object(server.address()).port}/v1`;
process.env.OPENAI_API_KEY = "unused";

const refund = createTool({
  id: "refund",
  description: "Refunds the order.",
  inputSchema: z.object({}),
  requireApproval: true,
  execute: async () => "Refunded.",
});
const desk = new Agent({
  id: "desk",
  name: "desk",
  instructions: "You staff a support desk.",
  model: "openai/gpt-5",
  tools: { refund },
  memory: new Memory(),
});
const mastra = new Mastra({ agents: { desk }, storage: new LibSQLStore({ id: "desk", url: ":memory:" }) });
const options = { memory: { resource: "customer-1", thread: "support" } };
await mastra.getAgent("desk").generate("Refund the order.", options);
await mastra.getAgent("desk").generate("Is there any news?", options);

const { input } = requests[1];
console.log("The input of the second request:", JSON.stringify(input, null, 1));
const hasReasoning = input.some((item) => item.id === "rs_1");
const hasToolCall = input.some((item) => item.id === "fc_1" || item.call_id === "call_1");
const isOrphaned = hasReasoning && !hasToolCall;
if (isOrphaned) console.error("BUG: the request has the reasoning item rs_1 without its tool call");
process.exit(isOrphaned ? 1 : 0);
