// Tests of the `stormlab` command that the npm package installs.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempDisposableSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { test } from "node:test";

import { createProject, ENVIRONMENT, FAILING_SCENARIO, PASSING_SCENARIO, runCommand } from "./support.mjs";

test("the package has the binary's version, and the probe can be required", () => {
  const require = createRequire(resolve("app.cjs"));
  const { version } = require("stormlab/package.json");
  assert.equal(runCommand(".", ["stormlab", "--version"]).stdout, `stormlab ${version}\n`);
  assert.equal(typeof require("stormlab").tool, "function");
});

test("the exit status is the binary's", () => {
  const project = createProject({ "pass it.yaml": PASSING_SCENARIO, "fail.yaml": FAILING_SCENARIO });
  const getStatus = (/** @type {string} */ file) => runCommand(project, ["stormlab", "test", file]).status;
  assert.deepEqual(["pass it.yaml", "fail.yaml", "absent.yaml"].map(getStatus), [0, 1, 2]);
});

for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGKILL"])) {
  test(`${signal} reaches the binary`, { timeout: 30_000 }, async (context) => {
    const child = spawn("stormlab", ["serve"], { env: ENVIRONMENT, signal: context.signal });
    const url = String(await once(child.stdout, "data")).replace("Listening on", "").trim();
    assert.equal((await fetch(`${url}/stormlab/requests`)).status, 200);
    child.kill(signal);
    assert.deepEqual(await once(child, "close"), [null, signal]);
    await assert.rejects(fetch(`${url}/stormlab/requests`));
  });
}

test("an unsupported platform is an error that names it", () => {
  const project = createProject({ "windows.cjs": 'Object.defineProperty(process, "platform", { value: "win32" });' });
  const { status, stderr } = runCommand(project, ["stormlab", "--version"], { NODE_OPTIONS: "--require ./windows.cjs" });
  assert.match(stderr, /^error: the stormlab package has no binary for win32-\w+, only for \w+-\w+\. .*WSL\.\n$/);
  assert.equal(status, 2);
});

test("a missing optional dependency is an error that names it", () => {
  using directory = mkdtempDisposableSync(join(tmpdir(), "stormlab-"));
  cpSync("node_modules/stormlab", directory.path, { recursive: true });
  const { status, stderr } = runCommand(directory.path, ["./command.mjs", "--version"]);
  assert.match(stderr, /^error: stormlab-\w+-\w+, the optional dependency .* is not installed/);
  assert.equal(status, 2);
});
