// Vercel AI SDK: if two tool calls of one reply have the same id, the SDK requests approval of the second call only,
// and that approval executes the first, which the approver never saw.
//
// Install ai next to this file, and run it. It exits with status 1 if the bug is present.

import { generateText, jsonSchema, tool } from "ai";

const calls = ["first-order", "second-order"].map((order) => ({
  type: /** @type {const} */ ("tool-call"),
  toolCallId: "call_0",
  toolName: "refund",
  input: JSON.stringify({ order }),
}));

/** @type {import("ai").LanguageModel} */
const model = {
  specificationVersion: "v4",
  provider: "fake",
  modelId: "fake",
  supportedUrls: {},
  doGenerate: async ({ prompt }) => ({
    content: prompt.length === 1 ? calls : [],
    finishReason: { unified: prompt.length === 1 ? "tool-calls" : "stop", raw: undefined },
    usage: Object({ inputTokens: {}, outputTokens: {} }),
    warnings: [],
  }),
  doStream: () => Promise.reject(new Error("doStream is not implemented")),
};

/** @type {string[]} */
const refundedOrders = [];
const refund = tool({
  inputSchema: jsonSchema({ type: "object" }),
  execute: async (input) => refundedOrders.push(Object(input).order),
});
const settings = { model, tools: { refund }, toolApproval: { refund: /** @type {const} */ ("user-approval") } };

/** @type {import("ai").ModelMessage[]} */
const messages = [{ role: "user", content: "Refund my orders." }];
const { content, responseMessages } = await generateText({ ...settings, messages });
const requests = content.filter((part) => part.type === "tool-approval-request");
messages.push(...responseMessages, {
  role: "tool",
  content: requests.map(({ approvalId }) => ({ type: "tool-approval-response", approvalId, approved: true })),
});
await generateText({ ...settings, messages });

const approvedOrders = requests.map(({ toolCall }) => Object(toolCall.input).order);
console.log("approved:", approvedOrders, "refunded:", refundedOrders);
if (refundedOrders.some((order) => !approvedOrders.includes(order))) {
  console.error("BUG: a call executed that was never approved");
  process.exitCode = 1;
}
