// Loaded before the application under virtual time.
"use strict";

const crypto = require("node:crypto");
const v8 = require("node:v8");
const { threadId } = require("node:worker_threads");

// Virtual time waits for every thread, so V8 should not optimise an HTTP parser that a run hardly uses.
v8.setFlagsFromString("--wasm-tiering-budget=2000000000");
// V8 would treat each jump of the clock as idle time, and compact its heap in every run.
v8.setFlagsFromString("--memory-reducer-gc-count=0");

if (process.env.STORMLAB_WARMUP_URL) require("./warmup.cjs").scheduleWarmup(process.env.STORMLAB_WARMUP_URL);

// Node's generators also mix in the process id and CPU entropy, so seeding `getrandom` is not enough to make them
// deterministic.
// Each process has its own key, also after a restart, and each of its worker threads reads another part of the stream.
const key = Buffer.alloc(16, process.env.STORMLAB_PROGRAM_INDEX);
const initialCounter = Buffer.from(Uint32Array.of(threadId, 0, 0, 0).buffer);
const keystream = crypto.createCipheriv("aes-128-ctr", key, initialCounter);
// Node's own functions are called only to validate their arguments.
const { randomFillSync: validateFill, randomInt: validateRange } = crypto;
let randomPool = Buffer.alloc(0);

/** @param {number} byteCount */
function readRandomBytes(byteCount) {
  if (randomPool.length < byteCount) randomPool = keystream.update(Buffer.alloc(Math.max(byteCount, 4096)));
  const bytes = randomPool.subarray(0, byteCount);
  randomPool = randomPool.subarray(byteCount);
  return bytes;
}

function randomUUID() {
  return readRandomBytes(15).toString("hex").replace(/(.{8})(.{4})(.{3})(.{3})/, "$1-$2-4$3-8$4-");
}

function randomUUIDv7() {
  const timestamp = Date.now().toString(16).padStart(12, "0");
  return `${timestamp.slice(0, 8)}-${timestamp.slice(8)}-7${randomUUID().slice(15)}`;
}

/** @param {ArrayBufferView} view */
function getRandomValues(view) {
  new Uint8Array(view.buffer, view.byteOffset, view.byteLength).set(readRandomBytes(view.byteLength));
  return view;
}

/**
 * @param {number} byteCount
 * @param {(error: null, bytes: Buffer) => void} [callback]
 */
function randomBytes(byteCount, callback) {
  const bytes = Buffer.from(readRandomBytes(byteCount));
  return callback ? process.nextTick(callback, null, bytes) : bytes;
}

/**
 * @param {ArrayBufferView | ArrayBuffer} buffer
 * @param {number} offset In elements of `buffer`, like `size`.
 * @param {number} [size]
 */
function randomFillSync(buffer, offset = 0, size = undefined) {
  validateFill(/** @type {Uint8Array} */ (buffer), offset, size);
  const view = ArrayBuffer.isView(buffer) ? buffer : new Uint8Array(buffer);
  const elementSize = "BYTES_PER_ELEMENT" in view ? Number(view.BYTES_PER_ELEMENT) : 1;
  const byteCount = size === undefined ? view.byteLength - offset * elementSize : size * elementSize;
  getRandomValues(new Uint8Array(view.buffer, view.byteOffset + offset * elementSize, byteCount));
  return buffer;
}

/**
 * @param {ArrayBufferView | ArrayBuffer} buffer
 * @param {any[]} options An optional offset and size, and then a callback.
 */
function randomFill(buffer, ...options) {
  const callback = options.pop();
  process.nextTick(callback, null, randomFillSync(buffer, ...options));
}

/** @param {any[]} options An optional minimum, an exclusive maximum, and an optional callback. */
function randomInt(...options) {
  const callback = typeof options.at(-1) === "function" ? options.pop() : undefined;
  const [minimum, maximum] = options[1] === undefined ? [0, options[0]] : options;
  validateRange(minimum, maximum);
  const value = minimum + Math.floor(Math.random() * (maximum - minimum));
  return callback ? process.nextTick(callback, undefined, value) : value;
}

Math.random = () => readRandomBytes(6).readUIntLE(0, 6) / 2 ** 48;
Object.assign(crypto, { randomUUID, randomUUIDv7, randomBytes, randomFill, randomFillSync, randomInt });
Object.assign(crypto.webcrypto, { randomUUID, getRandomValues });
