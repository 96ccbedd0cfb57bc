// Runs Node's lazy initialisation once, before Stormlab suspends the process (takes a snapshot) and forks it for each
// test run.
"use strict";

const v8 = require("node:v8");
const { runInNewContext } = require("node:vm");

/** This must be below the 10 s for which start-up timers run before Stormlab takes the snapshot. */
const WARMUP_DELAY_MS = 2000;
const REQUEST_COUNT = 3;
/** Undici keeps its dispatcher under the second key, and a wrapper of it under the first, which older copies set. */
const DISPATCHER_KEYS = [1, 2].map((version) => Symbol.for(`undici.globalDispatcher.${version}`));
const originalFetch = globalThis.fetch;

/**
 * Runs the code of `fetch` and of web streams, and leaves no connection open.
 * @param {string} url The endpoint that receives the requests.
 */
async function sendRequests(url) {
  // A proxy or a mock that the application has installed must not receive these requests.
  const dispatcherClasses = DISPATCHER_KEYS.map((key) => Reflect.get(globalThis, key)?.constructor.name ?? "Agent");
  const isDefaultDispatcher = dispatcherClasses.every((name) => /^(Agent|_?Dispatcher1Wrapper)$/.test(name));
  for (let index = 0; index < REQUEST_COUNT && isDefaultDispatcher; index++) {
    const response = await originalFetch(url, {
      method: "POST",
      headers: { connection: "close" },
      body: JSON.stringify({ model: "warmup", input: "warmup", dimensions: 1 }),
      signal: new AbortController().signal,
    });
    await response.clone().json();
    await response.body?.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream());
  }
}

function collectGarbage() {
  v8.setFlagsFromString("--expose-gc");
  runInNewContext("gc")();
  v8.setFlagsFromString("--no-expose-gc");
}

/** @param {string} url An endpoint of the mock model that is not a model call. */
function scheduleWarmup(url) {
  v8.setFlagsFromString("--no-lazy");
  v8.setFlagsFromString("--no-flush-bytecode");
  const warmUp = () => {
    // Child processes that start later are not snapshotted, so they need no warm-up.
    delete process.env.STORMLAB_WARMUP_URL;
    void sendRequests(url).then(collectGarbage, collectGarbage);
  };
  setTimeout(warmUp, WARMUP_DELAY_MS).unref();
}

module.exports = { scheduleWarmup };
