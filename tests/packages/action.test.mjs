// Tests of the GitHub Action's scripts.

import assert from "node:assert/strict";
import { appendFileSync, cpSync, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { createProject, FAILING_SCENARIO, PASSING_SCENARIO, runCommand } from "./support.mjs";

const SCRIPT_DIRECTORY = join(import.meta.dirname, "../../action");

/**
 * @param {string} project
 * @param {string} args
 */
function runAction(project, args) {
  return runCommand(project, [join(SCRIPT_DIRECTORY, "run-test")], { STORMLAB_ARGS: args });
}

test("empty args test the default directory, and a finding sets the exit status", () => {
  assert.equal(runAction(createProject({ "scenarios/a.yaml": FAILING_SCENARIO }), "").status, 1);
});

test("args are split at unquoted whitespace, and never expanded", () => {
  const project = createProject({ "a b.yaml": PASSING_SCENARIO });
  const { status, stderr } = runAction(project, `'a b.yaml'\n  --json "$(touch x); \`touch y\`" --junit *\n--html $PATH\n`);
  assert.equal(status, 0, stderr);
  assert.deepEqual(readdirSync(project).sort(), ["$(touch x); `touch y`", "$PATH", "*", "a b.yaml"]);
});

test("an unmatched quote is a usage error, and nothing runs", () => {
  const project = createProject({ "a.yaml": PASSING_SCENARIO });
  const { status, stderr } = runAction(project, "a.yaml --json a.json 'b");
  assert.match(stderr, /`args` input has an unmatched quote/);
  assert.deepEqual([status, existsSync(join(project, "a.json"))], [2, false]);
});

test("the cache key changes with the source, but not with the documentation", () => {
  const sources = ["src", "ports", "mock_model", "sim", "process", "runtime"].map((name) => `${name}/lib.rs`);
  const files = ["Cargo.toml", "Cargo.lock", "README.md", ...sources];
  const project = createProject(Object.fromEntries(files.map((name) => [name, name])));
  cpSync(SCRIPT_DIRECTORY, join(project, "action"), { recursive: true });
  const hashAfterEditing = (/** @type {string} */ name) => {
    appendFileSync(join(project, name), "\n");
    return runCommand(project, ["action/hash-source"]).stdout;
  };
  const [first, afterReadme, afterSource] = ["Cargo.lock", "README.md", "process/lib.rs"].map(hashAfterEditing);
  assert.match(first, /^[0-9a-f]{40}\n$/);
  assert.equal(afterReadme, first);
  assert.notEqual(afterSource, first);
});
