// Vercel AI SDK: `timeout.stepMs` aborts a slow tool, but not if that tool needed approval. An approved call executes
// before the first step's timer starts, so a tool that never returns blocks `generateText` indefinitely.
//
// Install ai next to this file, and run it. It exits with status 1 if the bug is present.

import { setTimeout as sleep } from "node:timers/promises";

import { generateText, jsonSchema, tool } from "ai";

const STEP_TIMEOUT_MS = 500;
const TOOL_DURATION_MS = 3000;

/** @type {import("ai").LanguageModel} */
const model = {
  specificationVersion: "v4",
  provider: "fake",
  modelId: "fake",
  supportedUrls: {},
  doGenerate: async ({ prompt }) => ({
    content: prompt.length === 1 ? [{ type: "tool-call", toolCallId: "call_1", toolName: "refund", input: "{}" }] : [],
    finishReason: { unified: prompt.length === 1 ? "tool-calls" : "stop", raw: undefined },
    usage: Object({ inputTokens: {}, outputTokens: {} }),
    warnings: [],
  }),
  doStream: () => Promise.reject(new Error("doStream is not implemented")),
};

/**
 * Runs a slow tool under `stepMs`, and returns whether it was aborted.
 * @param {"not-applicable" | "user-approval"} approval
 */
async function runSlowTool(approval) {
  let isAborted = false;
  const refund = tool({
    inputSchema: jsonSchema({ type: "object" }),
    execute: async (_input, { abortSignal }) => {
      abortSignal?.addEventListener("abort", () => (isAborted = true));
      return sleep(TOOL_DURATION_MS, "Refunded.", { signal: abortSignal });
    },
  });
  const timeout = { stepMs: STEP_TIMEOUT_MS };
  const settings = { model, tools: { refund }, toolApproval: { refund: approval }, timeout };
  /** @type {import("ai").ModelMessage[]} */
  const messages = [{ role: "user", content: "Refund the order." }];
  try {
    const { content, responseMessages } = await generateText({ ...settings, messages });
    const request = content.find((part) => part.type === "tool-approval-request");
    if (request) {
      messages.push(...responseMessages, {
        role: "tool",
        content: [{ type: "tool-approval-response", approvalId: request.approvalId, approved: true }],
      });
      await generateText({ ...settings, messages });
    }
  } catch (error) {
    if (!isAborted) throw error;
  }
  console.log(`toolApproval ${approval}: the tool ${isAborted ? "was aborted" : "ran to completion"}`);
  return isAborted;
}

await runSlowTool("not-applicable");
if (!(await runSlowTool("user-approval"))) {
  console.error(`BUG: the approved tool ran for ${TOOL_DURATION_MS} ms with stepMs: ${STEP_TIMEOUT_MS}`);
  process.exitCode = 1;
}
