// Mastra: a queued tool call starts after the run's `abortSignal` has been aborted.
//
// Install @mastra/core and zod next to this file, and run it. It exits with status 1 if the bug is present.

import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { z } from "zod";

const output = ["find_order", "refund"].map((name) => ({
  type: "function_call",
  id: `fc_${name}`,
  call_id: `call_${name}`,
  name,
  arguments: "{}",
  status: "completed",
}));
const server = createServer((_request, response) => {
  const usage = { input_tokens: 1, output_tokens: 1 };
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify({ id: "resp_1", created_at: 0, model: "gpt-5", output, usage }));
});
await once(server.listen(0, "127.0.0.1"), "listening");
process.env.OPENAI_BASE_URL = `http://127.0.0.1:${Object(server.address()).port}/v1`;
process.env.OPENAI_API_KEY = "unused";

const controller = new AbortController();
let hasStartedAfterAbort = false;
const findOrder = createTool({
  id: "find_order",
  description: "Returns the status of the order.",
  inputSchema: z.object({}),
  execute: async (_input, { abortSignal }) => {
    // The caller aborts while this tool runs, and the tool stops on the signal.
    setTimeout(() => controller.abort(), 50);
    return await sleep(5000, "Delivered.", { signal: abortSignal });
  },
});
const refund = createTool({
  id: "refund",
  description: "Refunds the order.",
  inputSchema: z.object({}),
  execute: async () => {
    hasStartedAfterAbort = controller.signal.aborted;
    return "Refunded.";
  },
});
const desk = new Agent({
  id: "desk",
  name: "desk",
  instructions: "You staff a support desk.",
  model: "openai/gpt-5",
  tools: { find_order: findOrder, refund },
});
// 1 is also the default concurrency when a tool may require approval.
const result = await desk.generate("Refund the order.", { abortSignal: controller.signal, toolCallConcurrency: 1 });
await sleep(500);

console.log("finishReason:", result.finishReason);
if (hasStartedAfterAbort) console.error("BUG: refund started after the abort");
process.exit(hasStartedAfterAbort ? 1 : 0);
