// Runs the `stormlab` binary for the duration of a test.

import { spawn } from "node:child_process";
import { delimiter, dirname } from "node:path";

import { resolveBinaryPath } from "../binary.mjs";

/**
 * Starts the binary, and kills it when the test finishes or times out. A scenario's `node` resolves to Vitest's own.
 * `result` has the exit code, which is null after a signal, and the interleaved stdout and stderr.
 * @param {import("vitest").TestContext["onTestFinished"]} onTestFinished
 * @param {string[]} args
 */
export function spawnStormlab(onTestFinished, args) {
  const env = { ...process.env, PATH: [dirname(process.execPath), process.env.PATH].filter(Boolean).join(delimiter) };
  const child = spawn(resolveBinaryPath(), args, { env, stdio: ["ignore", "pipe", "pipe"] });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", (text) => (output += text));
  child.on("error", (error) => (output += error.message));
  /** @type {Promise<{exitCode: number | null, output: string}>} */
  const result = new Promise((resolve) =>
    child.on("close", (exitCode, signal) => resolve({ exitCode, output: output + (signal ? `killed by ${signal}` : "") })),
  );
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await result;
  });
  return { child, result };
}
