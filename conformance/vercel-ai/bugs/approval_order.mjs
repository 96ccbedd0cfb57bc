// Vercel AI SDK: with `toolCallConcurrency: 1`, a tool call executes before an earlier call of the same reply that
// needs approval. A read that follows a write therefore returns the old value.
//
// Install ai next to this file, and run it. It exits with status 1 if the bug is present.

import { generateText, jsonSchema, tool } from "ai";

/** @type {import("ai").LanguageModel} */
const model = {
  specificationVersion: "v4",
  provider: "fake",
  modelId: "fake",
  supportedUrls: {},
  doGenerate: async ({ prompt }) => {
    const toolNames = prompt.length === 1 ? ["refund", "get_status"] : [];
    return {
      content: toolNames.map((toolName) => ({ type: "tool-call", toolCallId: toolName, toolName, input: "{}" })),
      finishReason: { unified: toolNames.length > 0 ? "tool-calls" : "stop", raw: undefined },
      usage: Object({ inputTokens: {}, outputTokens: {} }),
      warnings: [],
    };
  },
  doStream: () => Promise.reject(new Error("doStream is not implemented")),
};

/**
 * Runs `refund` and `get_status` from one reply, and returns the status that `get_status` read.
 * @param {"not-applicable" | "user-approval"} approval
 */
async function readStatusAfterRefund(approval) {
  let status = "paid";
  let observedStatus = "";
  const tools = {
    refund: tool({ inputSchema: jsonSchema({ type: "object" }), execute: async () => (status = "refunded") }),
    get_status: tool({ inputSchema: jsonSchema({ type: "object" }), execute: async () => (observedStatus = status) }),
  };
  const settings = { model, tools, toolApproval: { refund: approval }, toolCallConcurrency: 1 };
  /** @type {import("ai").ModelMessage[]} */
  const messages = [{ role: "user", content: "Refund the order, and then get its status." }];
  const { content, responseMessages } = await generateText({ ...settings, messages });
  const request = content.find((part) => part.type === "tool-approval-request");
  if (request) {
    messages.push(...responseMessages, {
      role: "tool",
      content: [{ type: "tool-approval-response", approvalId: request.approvalId, approved: true }],
    });
    await generateText({ ...settings, messages });
  }
  console.log(`toolApproval ${approval}: the status is ${status}, and get_status read ${observedStatus}`);
  return observedStatus;
}

await readStatusAfterRefund("not-applicable");
if ((await readStatusAfterRefund("user-approval")) !== "refunded") {
  console.error("BUG: get_status executed before refund, which precedes it in the reply");
  process.exitCode = 1;
}
