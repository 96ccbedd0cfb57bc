// The probe (instrumentation library) for Node. It reports an application's tools, approvals and outcomes to Stormlab.
// index.d.ts documents each export.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { connect } = require("node:net");
const { createInterface } = require("node:readline");
const { isGeneratorFunction } = require("node:util/types");

/** @typedef {import("./index.d.ts").Task} Task */
/** @typedef {Record<string, any>} Message */

const SOCKET_PATH = process.env.STORMLAB_PROBE;
/** Matches the names of the tools whose body the scenario replaces with a fixed result (`returns`). */
const FIXED_TOOL_PATTERN = process.env.STORMLAB_RETURNS ? compileGlobs(JSON.parse(process.env.STORMLAB_RETURNS)) : undefined;
const MAX_RESULT_DEPTH = 8;
const STATUSES = ["complete", "partial", "failed", "cancelled"];
/** @type {AsyncLocalStorage<number>} */
const currentTaskId = new AsyncLocalStorage();
/** @type {Set<string>} */
const wrappedToolNames = new Set();

/** @param {string[]} globs */
function compileGlobs(globs) {
  const alternatives = globs.map((glob) => RegExp.escape(glob).replaceAll("\\*", ".*").replaceAll("\\?", "."));
  return new RegExp(`^(${alternatives.join("|")})$`);
}

class ToolError extends Error {
  name = "ToolError";
}

class Outcome {
  /**
   * @param {import("./index.d.ts").Status} status
   * @param {unknown} text
   * @param {import("./index.d.ts").OutcomeDetails} details
   */
  constructor(status, text = "", { missing, effects } = {}) {
    if (!STATUSES.includes(status)) throw new TypeError(`${status} is not one of ${STATUSES.join(", ")}`);
    Object.assign(this, { status, text, missing, effects });
  }
}

/** One connection to Stormlab, opened with a message. Closing it abandons the pending operation. */
class Connection {
  /** @param {Message} message */
  constructor(message) {
    if (!SOCKET_PATH) throw new Error("this needs Stormlab: start the application with `stormlab test`");
    this.socket = connect(SOCKET_PATH);
    this.lines = createInterface({ input: this.socket })[Symbol.asyncIterator]();
    this.send({ task: currentTaskId.getStore(), ...message });
  }

  /** @param {Message} message */
  send(message) {
    // The round trip through UTF-8 replaces unpaired surrogates, which JSON text may not contain.
    const text = JSON.stringify(message, (_, value) =>
      typeof value === "string" ? Buffer.from(value).toString() : value,
    );
    this.socket.write(`${text}\n`);
  }

  /**
   * @param {AbortSignal} [signal]
   * @returns {Promise<Message>}
   */
  async receive(signal) {
    const disconnect = () => void this.socket.end();
    signal?.addEventListener("abort", disconnect);
    const { done, value } = await this.lines.next();
    signal?.removeEventListener("abort", disconnect);
    signal?.throwIfAborted();
    if (done) throw new Error("Stormlab closed the probe connection");
    return JSON.parse(value);
  }

  /**
   * Receives the final message, and closes the connection.
   * @param {AbortSignal} [signal]
   */
  receiveAndClose(signal) {
    return this.receive(signal).finally(() => this.socket.end());
  }
}

/** @param {Message} message */
function sendReport(message) {
  if (SOCKET_PATH) void new Connection(message).receiveAndClose();
}

/**
 * @param {unknown} value
 * @param {unknown[]} ancestors
 * @returns {boolean}
 */
function isJson(value, ancestors = []) {
  if (value === null || typeof value !== "object") {
    return value === null || ["string", "boolean", "undefined"].includes(typeof value) || Number.isFinite(value);
  }
  if (value instanceof Date) return !Number.isNaN(value.getTime());
  const isPlain = [null, Object.prototype, Array.prototype].includes(Object.getPrototypeOf(value));
  if (!isPlain || ancestors.includes(value)) return false;
  return Object.values(value).every((child) => isJson(child, [...ancestors, value]));
}

/**
 * Returns `args` as JSON text, without the values that are not serializable.
 * @param {unknown} args
 */
function encodeArguments(args) {
  const entries = args && typeof args === "object" ? Object.entries(args) : [];
  return JSON.stringify(Object.fromEntries(entries.filter(([, value]) => isJson(value))));
}

/**
 * Returns JSON text for an object, unless its class defines its text form.
 * @param {unknown} value
 */
function formatText(value) {
  const isData = value instanceof Object && value.toString === Object.prototype.toString;
  return isData || (value && typeof value === "object" && isJson(value)) ? encodeResult(value) : String(value ?? "");
}

/**
 * Returns the data of `value` as JSON values. It reads own enumerable properties, and calls no getter.
 * @param {any} value
 * @param {unknown[]} ancestors
 * @returns {unknown}
 */
function convertToJson(value, ancestors = []) {
  if (typeof value === "bigint") return String(value);
  if (value === null || typeof value !== "object") return isJson(value) ? (value ?? null) : null;
  if (value instanceof Date) return value.toJSON();
  if (ancestors.includes(value) || ancestors.length > MAX_RESULT_DEPTH || ArrayBuffer.isView(value)) return null;
  const convertChild = (/** @type {unknown} */ child) => convertToJson(child, [...ancestors, value]);
  if (Array.isArray(value) || value instanceof Set) return [...value].map(convertChild);
  const entries = value instanceof Map ? [...value] : listDataProperties(value);
  return Object.fromEntries(entries.map(([key, child]) => [String(key), convertChild(child)]));
}

/**
 * @param {object} value
 * @returns {[string, unknown][]}
 */
function listDataProperties(value) {
  return Object.entries(Object.getOwnPropertyDescriptors(value))
    .filter(([, descriptor]) => descriptor.enumerable && "value" in descriptor)
    .map(([key, descriptor]) => [key, descriptor.value]);
}

/**
 * Returns a string as it is, and any other value as JSON text.
 * @param {unknown} result
 */
function encodeResult(result) {
  const json = convertToJson(result);
  return typeof json === "string" ? json : JSON.stringify(json);
}

/**
 * Returns a copy of `result` whose primitive values are replaced by those in `text`, which is in the format of
 * `encodeResult`.
 * @param {unknown} result
 * @param {string} text
 */
function replaceResultValues(result, text) {
  try {
    return copyWithReplacedValues(result, typeof convertToJson(result) === "string" ? text : JSON.parse(text));
  } catch {
    return result;
  }
}

/**
 * @param {any} value
 * @param {any} replacement A JSON value with the same structure as `value`.
 * @returns {unknown}
 */
function copyWithReplacedValues(value, replacement) {
  if (replacement === null || typeof replacement !== typeof value) return value;
  if (typeof value !== "object") return replacement;
  if (Array.isArray(value)) return value.map((item, index) => copyWithReplacedValues(item, replacement[index]));
  if (value instanceof Set) {
    return new Set([...value].map((item, index) => copyWithReplacedValues(item, replacement[index])));
  }
  if (value instanceof Map) {
    return new Map([...value].map(([key, item]) => [key, copyWithReplacedValues(item, replacement[key])]));
  }
  const descriptors = Object.getOwnPropertyDescriptors(value);
  for (const [key, item] of listDataProperties(value)) {
    descriptors[key] = { ...descriptors[key], value: copyWithReplacedValues(item, replacement[key]) };
  }
  // A copy lacks private fields, such as those of a `URL`.
  const isUnchanged = listDataProperties(value).every(([key, item]) => Object.is(item, descriptors[key].value));
  return isUnchanged ? value : Object.create(Object.getPrototypeOf(value), descriptors);
}

/**
 * Returns an `AbortSignal` that ends the delay that Stormlab injects before a tool runs. The delay models time in the
 * tool's body, so it is aborted only if the body supports the `AbortSignal` in `args`. A function whose source mentions
 * a signal is assumed to support it. Any other function is called on abort, and counts as aborted if it throws.
 * @param {Function} toolFunction
 * @param {any[]} args
 * @param {() => Promise<unknown>} runBody
 */
function linkAbortSignal(toolFunction, args, runBody) {
  /** @type {AbortSignal | undefined} */
  const callerSignal = args
    .flatMap((argument) => [argument, argument?.signal, argument?.abortSignal])
    .find((candidate) => candidate instanceof AbortSignal);
  const delayController = new AbortController();
  const propagateAbort = AsyncLocalStorage.bind(() =>
    /signal/i.test(String(toolFunction))
      ? delayController.abort(callerSignal?.reason)
      : runBody().catch((error) => delayController.abort(error)),
  );
  callerSignal?.addEventListener("abort", propagateAbort);
  const removeListener = () => callerSignal?.removeEventListener("abort", propagateAbort);
  const pendingAbort = callerSignal?.aborted ? propagateAbort() : undefined;
  return { signal: delayController.signal, pendingAbort, removeListener };
}

/**
 * Reports the start of a call of the tool `name`, unless `signal` has aborted.
 * @param {string} name
 * @param {unknown[]} args
 * @param {AbortSignal} signal
 */
function startExecution(name, args, signal) {
  signal.throwIfAborted();
  return new Connection({ type: "tool", name, arguments: encodeArguments(args[0]), accepts_returns: true });
}

/**
 * Wraps a tool that streams its result. The reported result is the list of its items.
 * @param {string} name
 * @param {(...args: any[]) => any} generatorFunction
 */
function wrapGenerator(name, generatorFunction) {
  /**
   * @this {unknown}
   * @param {unknown[]} args
   */
  return async function* (...args) {
    const { signal, removeListener } = linkAbortSignal(generatorFunction, args, async () => {});
    const connection = startExecution(name, args, signal);
    const items = [];
    let hasFailed = true;
    try {
      const { run, error, returns } = await connection.receive(signal);
      if (!run) throw new ToolError(error);
      hasFailed = error !== null;
      for await (const item of returns === undefined ? generatorFunction.apply(this, args) : [JSON.parse(returns)]) {
        items.push(item);
        yield item;
      }
      if (hasFailed) throw new ToolError(error);
    } catch (error) {
      hasFailed = true;
      if (!signal.aborted) connection.send({ type: "raised" });
      throw error;
    } finally {
      removeListener();
      // This also runs if the consumer stops early.
      if (!hasFailed) {
        connection.send({ type: "returned", text: encodeResult(items) });
        await connection.receive();
      }
      connection.socket.end();
    }
  };
}

/**
 * @param {string} name
 * @param {(...args: any[]) => any} toolFunction
 */
function tool(name, toolFunction) {
  if (typeof toolFunction !== "function") throw new TypeError("stormlab.tool takes a name and then a function");
  if (!SOCKET_PATH) return toolFunction;
  wrappedToolNames.add(name);
  if (isGeneratorFunction(toolFunction)) return wrapGenerator(name, toolFunction);
  /**
   * @this {unknown}
   * @param {unknown[]} args
   */
  return async function (...args) {
    /** @type {Promise<any> | undefined} */
    let bodyPromise;
    const runBody = () => (bodyPromise ??= (async () => toolFunction.apply(this, args))());
    // A body that `returns` replaces must never run, not even to find out whether it supports abort.
    const testAbortSupport = FIXED_TOOL_PATTERN?.test(name) ? async () => {} : runBody;
    const { signal, pendingAbort, removeListener } = linkAbortSignal(toolFunction, args, testAbortSupport);
    if (pendingAbort) await pendingAbort;
    const connection = startExecution(name, args, signal);
    try {
      const { run, error, returns } = await connection.receive(signal);
      const result = returns === undefined ? run && (await runBody()) : JSON.parse(returns);
      if (error !== null) throw new ToolError(error);
      connection.send({ type: "returned", text: encodeResult(result), replaceable: true });
      const { type, text } = await connection.receive();
      // Stormlab alters or erases a result when it repeats a run to trace data flow.
      if (type === "replace") return replaceResultValues(result, text);
      return type === "erase" ? undefined : result;
    } catch (error) {
      if (!signal.aborted) connection.send({ type: "raised" });
      throw error;
    } finally {
      removeListener();
      connection.socket.end();
    }
  };
}

/**
 * @param {string} name
 * @param {object} [args]
 * @param {{signal?: AbortSignal}} options
 * @returns {Promise<boolean>}
 */
async function approve(name, args, { signal } = {}) {
  signal?.throwIfAborted();
  const connection = new Connection({ type: "approve", name, arguments: encodeArguments(args), wrapped: wrappedToolNames.has(name) });
  return (await connection.receiveAndClose(signal)).yes;
}

/**
 * @param {string} name
 * @param {object} [args]
 */
function audit(name, args) {
  sendReport({ type: "audit", name, arguments: encodeArguments(args) });
}

/**
 * @param {string} text
 * @param {string | {status?: string}} [status]
 */
function remember(text, status) {
  sendReport({ type: "remember", text: formatText(text), status: typeof status === "object" ? status?.status : status });
}

/**
 * @param {unknown} condition
 * @param {string} name
 */
function assertAlways(condition, name) {
  if (!condition) sendReport({ type: "assert", name: formatText(name) });
}

/**
 * Runs one task, and reports how it ended.
 * @param {() => any} callHandler
 * @param {AbortSignal} signal
 */
async function runTask(callHandler, signal) {
  try {
    const answer = await callHandler();
    const isOutcome = STATUSES.includes(answer?.status);
    const { status, text, missing, effects } = isOutcome ? answer : new Outcome("complete", answer);
    sendReport({ type: "outcome", status, text: formatText(text), missing, effects });
  } catch (error) {
    sendReport({ type: "outcome", status: signal.aborted ? "cancelled" : "failed", text: formatText(error) });
  }
}

/** @param {(task: Task) => unknown} handler */
function main(handler) {
  const connection = new Connection({ type: "ready", process: process.pid });
  // This loads `fetch` now, so that each forked process does not have to.
  void globalThis.Response;
  /** @type {Map<number, AbortController>} */
  const subscribedControllers = new Map();

  /** @param {Message} command */
  function handleCommand({ type, id, task, task_id: taskId }) {
    if (type === "start") {
      task.id = taskId;
      const controller = new AbortController();
      // A task can be cancelled only after its handler has read `task.signal`.
      const getSignal = () => (subscribedControllers.set(id, controller), controller.signal);
      Object.defineProperty(task, "signal", { get: getSignal, enumerable: true });
      void runTask(() => handler(task), controller.signal);
    } else if (subscribedControllers.has(id)) {
      subscribedControllers.get(id)?.abort();
    } else {
      connection.send({ type: "uncancellable", task: id });
    }
  }

  void (async () => {
    for (;;) {
      const command = await connection.receive();
      currentTaskId.run(command.id, handleCommand, command);
    }
  })();
}

module.exports = { Outcome, ToolError, approve, assertAlways, audit, main, remember, tool };
