#!/usr/bin/env node
// The `stormlab` command. The binary replaces this process, so it receives signals and sets the exit status directly.

import { resolveBinaryPath } from "./binary.mjs";

try {
  const binaryPath = resolveBinaryPath();
  if (!process.execve) throw new Error(`the stormlab command requires Node.js 26, but this is ${process.version}`);
  process.execve(binaryPath, ["stormlab", ...process.argv.slice(2)]);
} catch (error) {
  console.error(`error: ${/** @type {Error} */ (error).message}`);
  // Status 1 would mean that a test found a violation.
  process.exitCode = 2;
}
