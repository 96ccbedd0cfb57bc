// One interface over the official Node SDK of each API. Each SDK is configured only by the environment.
// Every model reasons, so a tool loop also shows that the SDK returns the signatures intact.

import { createRequire } from "node:module";
import process from "node:process";

/**
 * @typedef {{id?: string, name: string, arguments: string}} Call
 * @typedef {{text: string, calls: Call[], stop?: string, entries: object[]}} Reply
 * @typedef {{signal?: AbortSignal, retryCount?: number}} Options
 * @typedef {object} Api
 * @property {(history: object[], stream: boolean, options: Options) => Promise<Reply>} sendRequest
 * @property {(text: string) => object[]} buildQuestion
 * @property {(calls: Call[]) => object[]} buildResults
 * @property {(status: number) => object} describeError The fields of the error for an HTTP status.
 * @property {RegExp} connectionError
 * @property {RegExp} [silentEndError] The error for a stream with no final event, if the SDK detects that.
 * @property {Record<string, string>} stopReasons
 */

// Unlike `import`, `require` looks in NODE_PATH, where the packages are installed.
const require = createRequire(import.meta.url);
const { Anthropic } = require("@anthropic-ai/sdk");
const { BedrockRuntime } = require("@aws-sdk/client-bedrock-runtime");
const { GoogleGenAI } = require("@google/genai");
const { Ollama } = require("ollama");
const { OpenAI } = require("openai");
export const { z } = require("zod");

export const openai = new OpenAI();
export const toolNames = ["get_weather", "get_time"];
const anthropic = new Anthropic();
const google = new GoogleGenAI({});
const schema = z.toJSONSchema(z.object({ city: z.string() }));
const functions = toolNames.map((name) => ({ type: "function", function: { name, parameters: schema } }));
const thinking = { type: "enabled", budget_tokens: 1024, display: "summarized" };

const defaults = {
  buildQuestion: (content) => [{ role: "user", content }],
  describeError: (status) => ({ status }),
  connectionError: /terminated|Connection error|fetch failed/,
};

/** @type {Api} */
const chat = {
  ...defaults,
  stopReasons: { end: "stop", length: "length", refusal: "refusal", contentFilter: "content_filter" },
  silentEndError: /finish_reason/,
  async sendRequest(messages, stream, { signal, retryCount = 0 }) {
    const [api, request] = [openai.chat.completions, [{ model: "m", messages, tools: functions }, { signal, maxRetries: retryCount }]];
    const completion = await (stream ? api.stream(...request).finalChatCompletion() : api.create(...request));
    const [{ message, finish_reason }] = completion.choices;
    return {
      text: message.content ?? "",
      calls: (message.tool_calls ?? []).map(({ id, function: call }) => ({ id, ...call })),
      stop: message.refusal ? "refusal" : finish_reason,
      entries: [message],
    };
  },
  buildResults: (calls) => calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: "sunny" })),
};

/** @type {Api} */
const responses = {
  ...defaults,
  stopReasons: { end: "completed", length: "max_output_tokens", refusal: "refusal", contentFilter: "content_filter" },
  async sendRequest(input, stream, { signal, retryCount = 0 }) {
    const tools = toolNames.map((name) => ({ type: "function", name, parameters: schema }));
    const body = { model: "gpt-5", input, tools, reasoning: { summary: "auto" } };
    const [api, request] = [openai.responses, [body, { signal, maxRetries: retryCount }]];
    const { output, status, incomplete_details } = await (stream ? api.stream(...request).finalResponse() : api.create(...request));
    const parts = output.flatMap((item) => item.content ?? []);
    const stop = parts.some((part) => part.type === "refusal") ? "refusal" : (incomplete_details?.reason ?? status);
    return {
      text: parts.map((part) => part.text ?? "").join(""),
      calls: output.filter((item) => item.call_id).map((item) => ({ ...item, id: item.call_id })),
      stop: stop === "in_progress" ? undefined : stop,
      entries: output,
    };
  },
  buildResults: (calls) => calls.map(({ id }) => ({ type: "function_call_output", call_id: id, output: "sunny" })),
};

const claudeStopReasons = { end: "end_turn", length: "max_tokens", contextWindow: "model_context_window_exceeded" };

/** @type {Api} */
const messages = {
  ...defaults,
  stopReasons: {
    ...claudeStopReasons,
    refusal: "refusal",
    contentFilter: "refusal",
    malformedOutput: "schema_enforcement_failed",
  },
  connectionError: /terminated|Connection error|connect/i,
  silentEndError: /stream ended/i,
  async sendRequest(history, stream, { signal, retryCount = 0 }) {
    const tools = toolNames.map((name) => ({ name, input_schema: schema }));
    const body = { model: "m", max_tokens: 2048, messages: history, tools, thinking };
    const [api, request] = [anthropic.messages, [body, { signal, maxRetries: retryCount }]];
    const { content, stop_reason } = await (stream ? api.stream(...request).finalMessage() : api.create(...request));
    return {
      text: content.map((part) => part.text ?? "").join(""),
      calls: content.filter((part) => part.input).map((part) => ({ ...part, arguments: JSON.stringify(part.input) })),
      stop: stop_reason,
      entries: [{ role: "assistant", content }],
    };
  },
  buildResults: (calls) => [
    { role: "user", content: calls.map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: "sunny" })) },
  ],
};

/** @type {Api} */
const gemini = {
  ...defaults,
  stopReasons: {
    end: "STOP",
    length: "MAX_TOKENS",
    refusal: "SAFETY",
    contentFilter: "SAFETY",
    malformedOutput: "MALFORMED_FUNCTION_CALL",
  },
  async sendRequest(contents, stream, { signal, retryCount }) {
    const config = {
      tools: [{ functionDeclarations: toolNames.map((name) => ({ name, parametersJsonSchema: schema })) }],
      thinkingConfig: { includeThoughts: true },
      abortSignal: signal,
      httpOptions: retryCount && { retryOptions: { attempts: retryCount + 1, initialDelay: 0.01, maxDelay: 0.01 } },
    };
    const [api, request] = [google.models, { model: "gemini-3-flash", contents, config }];
    const chunks = await Array.fromAsync(stream ? await api.generateContentStream(request) : [api.generateContent(request)]);
    const entries = chunks.map((chunk) => chunk.candidates[0].content);
    const parts = entries.flatMap((entry) => entry.parts ?? []).filter((part) => !part.thought);
    return {
      text: parts.map((part) => part.text ?? "").join(""),
      calls: parts.flatMap((part) => part.functionCall ?? []).map((call) => ({ ...call, arguments: JSON.stringify(call.args) })),
      stop: chunks.at(-1).candidates[0].finishReason,
      entries,
    };
  },
  buildQuestion: (text) => [{ role: "user", parts: [{ text }] }],
  buildResults: (calls) => [
    { role: "user", parts: calls.map(({ id, name }) => ({ functionResponse: { id, name, response: { output: "sunny" } } })) },
  ],
};

/**
 * Builds the response that `converse` would have returned.
 * @param {AsyncIterable<any>} events
 */
async function collectConverseStream(events) {
  const content = [];
  let stopReason;
  for await (const event of events) {
    const { contentBlockIndex: index, start, delta } = Object.values(event)[0];
    if (start) content[index] = { toolUse: { ...start.toolUse, input: "" } };
    if (delta?.toolUse) content[index].toolUse.input += delta.toolUse.input;
    if (delta?.text) (content[index] ??= { text: "" }).text += delta.text;
    if (delta?.reasoningContent) {
      Object.assign((content[index] ??= { reasoningContent: { reasoningText: {} } }).reasoningContent.reasoningText, delta.reasoningContent);
    }
    const call = event.contentBlockStop && content[index].toolUse;
    if (call) call.input = call.input.endsWith("}") ? JSON.parse(call.input) : {};
    stopReason ??= event.messageStop?.stopReason;
  }
  return { output: { message: { role: "assistant", content } }, stopReason };
}

/** @type {Api} */
const bedrock = {
  stopReasons: {
    ...claudeStopReasons,
    refusal: "guardrail_intervened",
    contentFilter: "content_filtered",
    malformedOutput: "malformed_model_output",
  },
  describeError: (status) => ({
    name: `${{ 400: "Validation", 429: "Throttling", 500: "InternalServer", 503: "ServiceUnavailable" }[status]}Exception`,
  }),
  connectionError: /Stream closed with error code/,
  async sendRequest(history, stream, { signal, retryCount = 0 }) {
    const client = new BedrockRuntime({ maxAttempts: retryCount + 1 });
    const body = {
      modelId: "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
      messages: history,
      toolConfig: { tools: toolNames.map((name) => ({ toolSpec: { name, inputSchema: { json: schema } } })) },
      additionalModelRequestFields: { thinking },
    };
    const request = [body, { abortSignal: signal }];
    try {
      const response = await (stream ? collectConverseStream((await client.converseStream(...request)).stream) : client.converse(...request));
      const { message } = response.output;
      const calls = message.content.flatMap((block) => block.toolUse ?? []);
      return {
        text: message.content.map((block) => block.text ?? "").join(""),
        calls: calls.map(({ toolUseId, name, input }) => ({ id: toolUseId, name, arguments: JSON.stringify(input) })),
        stop: response.stopReason,
        entries: [message],
      };
    } finally {
      client.destroy();
      // An abort ends a started body with no error of its own.
      signal?.throwIfAborted();
    }
  },
  buildQuestion: (text) => [{ role: "user", content: [{ text }] }],
  buildResults: (calls) => [
    { role: "user", content: calls.map(({ id }) => ({ toolResult: { toolUseId: id, content: [{ text: "sunny" }] } })) },
  ],
};

/** @type {Api} */
const ollama = {
  ...defaults,
  stopReasons: { end: "stop", length: "length", refusal: "stop", contentFilter: "length" },
  describeError: (status) => ({ status_code: status }),
  silentEndError: /Did not receive done/,
  async sendRequest(history, stream, { signal }) {
    // This client reads no environment variable, and takes no signal.
    const client = new Ollama({ host: process.env.OLLAMA_HOST, fetch: (url, init) => globalThis.fetch(url, { ...init, signal }) });
    const response = await client.chat({ model: "m", messages: history, tools: functions, think: true, stream });
    const chunks = stream ? await Array.fromAsync(response) : [response];
    const text = chunks.map((chunk) => chunk.message.content).join("");
    const calls = chunks.flatMap((chunk) => chunk.message.tool_calls ?? []);
    return {
      text,
      calls: calls.map((call) => ({ name: call.function.name, arguments: JSON.stringify(call.function.arguments) })),
      stop: chunks.at(-1).done_reason,
      entries: [{ role: "assistant", content: text, tool_calls: calls }],
    };
  },
  buildResults: (calls) => calls.map(({ name }) => ({ role: "tool", tool_name: name, content: "sunny" })),
};

export const apis = { chat, responses, messages, gemini, bedrock, ollama };
