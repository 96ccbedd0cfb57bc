// An agent on Node's standard library.
"use strict";

const stormlab = require("stormlab");

const MAX_TURNS = 4;
const parameters = { type: "object", properties: { order: { type: "string" } }, required: ["order"] };
const tools = [{ type: "function", function: { name: "find_order", parameters } }];
const findOrder = stormlab.tool("find_order", async (/** @type {{order: string}} */ call) => `${call.order} was delivered.`);

/** @param {{input: string, signal: AbortSignal}} task */
async function handleTask(task) {
  /** @type {object[]} */
  const messages = [{ role: "user", content: task.input }];
  for (let turn = 0; turn < MAX_TURNS; turn++) {
    const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ model: "mock", messages, tools }),
      signal: AbortSignal.any([task.signal, AbortSignal.timeout(60_000)]),
    });
    const reply = JSON.parse(await response.text()).choices[0].message;
    if (!reply.tool_calls) return reply.content;
    messages.push(reply);
    for (const call of reply.tool_calls) {
      const content = await findOrder(JSON.parse(call.function.arguments)).catch(String);
      messages.push({ role: "tool", tool_call_id: call.id, content });
    }
  }
  throw new Error("too many turns");
}

stormlab.main(handleTask);
