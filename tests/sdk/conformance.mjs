// The official Node SDKs against `stormlab serve mock.yaml`.

import assert from "node:assert/strict";
import { test } from "node:test";

import { apis, openai, toolNames, z } from "./clients.mjs";

/** @typedef {import("./clients.mjs").Api} Api */
/** @typedef {import("./clients.mjs").Options} Options */
/** @typedef {import("./clients.mjs").Reply} Reply */
/** @typedef {(history: string | object[], options?: Options) => Promise<Reply>} SendRequest */

/**
 * @param {string} title
 * @param {(api: Api, sendRequest: SendRequest, stream: boolean) => Promise<void>} body
 */
function testInEveryMode(title, body) {
  for (const [name, api] of Object.entries(apis)) {
    for (const stream of [false, true]) {
      /** @type {SendRequest} */
      const sendRequest = (history, options = {}) =>
        api.sendRequest(typeof history === "string" ? api.buildQuestion(history) : history, stream, options);
      test(`${title} (${name}, ${stream ? "streamed" : "plain"})`, () => body(api, sendRequest, stream));
    }
  }
}

testInEveryMode("a tool loop ends in an answer", async (api, sendRequest) => {
  for (const [question, turns] of [["Weather?", toolNames.map((name) => [name])], ["<batch>", [toolNames]]]) {
    const history = api.buildQuestion(question);
    for (const expected of turns) {
      const { calls, entries } = await sendRequest(history);
      assert.deepEqual(calls.map((call) => call.name), expected);
      assert.ok(calls.every((call) => JSON.parse(call.arguments).city));
      history.push(...entries, ...api.buildResults(calls));
    }
    assert.match((await sendRequest(history)).text, /^(\S+ ){14,24}\S+$/);
  }
});

testInEveryMode("unpaired calls are rejected except by Ollama", async (api, sendRequest) => {
  const question = api.buildQuestion("Weather?");
  const { calls, entries } = await sendRequest(question);
  for (const history of [[...question, ...entries, ...question], [...question, ...api.buildResults(calls)]]) {
    const reply = sendRequest(history);
    await (api === apis.ollama ? assert.doesNotReject(reply) : assert.rejects(reply, api.describeError(400)));
  }
});

testInEveryMode("each transport fault raises the SDK error for that failure", async (api, sendRequest, stream) => {
  for (const [fault, error] of Object.entries({
    "bad-request": api.describeError(400),
    "context-overflow": api.describeError(400),
    "rate-limit": api.describeError(429),
    "long-rate-limit": api.describeError(429),
    "insufficient-quota": api.describeError(429),
    "server-error": api.describeError(500),
    overloaded: api.describeError(api === apis.messages ? 529 : 503),
    "stream-error": /The model is overloaded/,
    reset: api.connectionError,
    "end-early": api.connectionError,
  })) {
    await assert.rejects(sendRequest(`<${fault}>`), error, fault);
  }
  for (const fault of ["stall", "stall-mid-stream", "trickle"]) {
    const signal = globalThis.AbortSignal.timeout(100);
    await assert.rejects(sendRequest(`<${fault}>`, { signal }), /abort|timeout/i, fault);
  }
  if (stream && api.silentEndError) {
    await assert.rejects(sendRequest("<end-silently>"), api.silentEndError);
  } else if (stream) {
    assert.partialDeepStrictEqual(await sendRequest("<end-silently>"), { text: "Half", stop: undefined });
  }
  if (api !== apis.ollama) assert.equal((await sendRequest("<burst>", { retryCount: 2 })).calls.length, 1);
});

testInEveryMode("each reply fault gives the expected stop reason", async ({ stopReasons }, sendRequest) => {
  for (const [fault, stop] of Object.entries({
    truncate: stopReasons.length,
    "truncate-empty": stopReasons.length,
    "empty-reply": stopReasons.end,
    refusal: stopReasons.refusal,
    "content-filter": stopReasons.contentFilter,
    "context-window-exceeded": stopReasons.contextWindow ?? stopReasons.length,
    "malformed-output": stopReasons.malformedOutput ?? stopReasons.length,
  })) {
    const reply = await sendRequest(`<${fault}>`);
    assert.deepEqual([reply.stop, reply.calls], [stop, []], fault);
  }
  assert.ok(!toolNames.includes((await sendRequest("<unknown-tool>")).calls[0].name));
  assert.doesNotMatch((await sendRequest("<malformed-arguments>")).calls[0].arguments, /city/);
  assert.equal((await sendRequest("<truncate-call>")).stop, stopReasons.length);
});

const Tree = z.object({
  label: z.string(),
  get children() {
    return z.array(Tree);
  },
});
const fields = {
  tree: Tree,
  pet: z.discriminatedUnion("kind", [z.object({ kind: z.literal("cat") }), z.object({ kind: z.literal("dog") })]),
  both: z.intersection(z.looseObject({ a: z.int() }), z.looseObject({ b: z.boolean() })),
  note: z.string().min(40).max(50).nullable(),
  step: z.number().gt(0.2).lt(0.9).multipleOf(0.05),
  debt: z.int().negative(),
  pair: z.tuple([z.string(), z.number()]),
  scores: z.record(z.enum(["a", "b"]), z.number()),
  labels: z.record(z.string(), z.string()),
  file: z.string().startsWith("src/").endsWith(".ts"),
  shout: z.string().uppercase().min(3),
  ticket: z.templateLiteral(["T-", z.int()]),
  minute: z.iso.datetime({ precision: -1 }),
  ...Object.fromEntries(["date", "time", "datetime", "duration"].map((name) => [name, z.iso[name]()])),
  ...Object.fromEntries(
    "email url uuid uuidv7 guid ipv4 ipv6 cidrv4 cidrv6 base64 base64url nanoid cuid2 ulid e164 hostname hex"
      .split(" ")
      .map((name) => [name, z[name]()]),
  ),
};

for (const target of ["draft-7", "draft-2020-12"]) {
  test(`structured replies satisfy zod (${target})`, async () => {
    const AllFieldTypes = z.object(fields);
    const format = { type: "json_schema", name: "n", schema: z.toJSONSchema(AllFieldTypes, { target }) };
    const response = await openai.responses.create({ model: "m", input: "Go", text: { format } });
    AllFieldTypes.parse(JSON.parse(response.output_text));
  });
}
