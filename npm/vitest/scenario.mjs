// The body of a scenario file's test.

import { dirname, join, relative, sep } from "node:path";
import { inject } from "vitest";

import { spawnStormlab } from "./spawn.mjs";

/**
 * Passes only if `stormlab test` does, so an inconclusive scenario fails.
 * @param {import("vitest").TestContext} context
 */
export async function runScenario({ task, annotate, onTestFinished, signal }) {
  const path = task.file.filepath;
  const args = ["test", path, ...inject("stormlabArgs")];
  if (!args.some((argument) => argument.split("=")[0] === "--out")) {
    // Each source directory gets its own output directory, since scenarios in different ones may share a name.
    const directories = relative(".", dirname(path)).split(sep);
    args.push("--out", join(".stormlab", ...directories.filter((name) => name !== "..")));
  }
  const { child, result } = spawnStormlab(onTestFinished, args);
  signal.addEventListener("abort", () => child.kill("SIGKILL"));
  const { exitCode, output } = await result;
  // A stack trace would show only this module.
  if (exitCode !== 0) throw Object.assign(new Error(output), { name: "Stormlab", stack: "" });
  await annotate(output);
}
