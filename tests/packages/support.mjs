// Helpers for the tests that .ci/packages runs, from a directory in which it has installed the npm packages.

import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";

// A workflow of one agent, which runs on Stormlab's bundled runtime.
export const PASSING_SCENARIO = "plan: {agent: clerk}\nagents: {clerk: {}}\nseeds: 3\n";
export const FAILING_SCENARIO = `${PASSING_SCENARIO}expect: [{outcome: {status: failed}}]\n`;

/** Variables that put the installed commands on PATH, and keep the output the same inside and outside GitHub Actions. */
export const ENVIRONMENT = { PATH: resolve("node_modules/.bin") + delimiter + process.env.PATH, NO_COLOR: "1" };

/**
 * Creates a subdirectory of the working directory, so that the installed packages resolve in it.
 * @param {Record<string, string>} files
 */
export function createProject(files) {
  const directory = mkdtempSync(resolve("project-"));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), text);
  }
  return directory;
}

/**
 * @param {string} directory
 * @param {string[]} commandLine
 * @param {Record<string, string>} variables
 */
export function runCommand(directory, [program, ...args], variables = {}) {
  const env = { ...ENVIRONMENT, ...variables };
  return spawnSync(program, args, { cwd: directory, env, encoding: "utf8", timeout: 60_000, killSignal: "SIGKILL" });
}
