// Tests of the Vitest plugin and the `stormlabUrl` fixture, under real Vitest.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { before, describe, test } from "node:test";

import { createProject, FAILING_SCENARIO, PASSING_SCENARIO, runCommand } from "./support.mjs";

/** @param {import("../../npm/vitest/plugin.d.mts").StormlabOptions} options */
function buildConfig(options) {
  return `import { stormlab } from "stormlab/vitest/plugin";
    export default { plugins: [stormlab(${JSON.stringify(options)})], test: { testTimeout: 1 } };`;
}

/**
 * Returns each test's status and failure messages, by `FILE > TITLE`.
 * @param {string} project
 * @param {string[]} args
 */
function runVitest(project, ...args) {
  const commandLine = ["vitest", "run", "--no-isolate", "--reporter=json", "--outputFile=report.json", ...args];
  const { stderr } = runCommand(project, commandLine, { OPENAI_API_KEY: "the user's own" });
  /** @type {import("vitest/node").JsonTestResults} */
  const report = JSON.parse(readFileSync(join(project, "report.json"), "utf8"));
  const entries = report.testResults.flatMap((file) => {
    assert.equal(file.message, "", stderr);
    return file.assertionResults.map(({ title, status, failureMessages }) => {
      const result = { status, message: failureMessages?.join("\n") ?? "" };
      return /** @type {const} */ ([`${relative(project, file.name)} > ${title}`, result]);
    });
  });
  return Object.fromEntries(entries);
}

describe("scenario files", () => {
  const project = createProject({
    "vitest.config.mjs": buildConfig({ scenarios: ["storms (1)"] }),
    "storms (1)/deep/listed.yaml": PASSING_SCENARIO,
    "storms (1)/notes.txt": "",
    "storms (1)/.stormlab/replay.yaml": FAILING_SCENARIO,
    "scenarios/unlisted.yaml": PASSING_SCENARIO,
    "one/a b.stormlab.yaml": FAILING_SCENARIO,
    "two/a b.stormlab.yml": FAILING_SCENARIO,
    "inconclusive.stormlab.yaml": `${PASSING_SCENARIO}script: [{turn: 9, says: Never}]`,
    "invalid.stormlab.yaml": "sedes: 3",
  });
  /** @type {ReturnType<typeof runVitest>} */
  let results;
  before(() => void (results = runVitest(project)));

  test("are collected only by file name or listed directory, and pass only with a pass verdict", () => {
    assert.deepEqual(Object.fromEntries(Object.entries(results).map(([name, { status }]) => [name, status])), {
      "storms (1)/deep/listed.yaml > listed": "passed",
      "one/a b.stormlab.yaml > a b": "failed",
      "two/a b.stormlab.yml > a b": "failed",
      "inconclusive.stormlab.yaml > inconclusive": "failed",
      "invalid.stormlab.yaml > invalid": "failed",
    });
    assert.match(results["inconclusive.stormlab.yaml > inconclusive"].message, /1 inconclusive/);
    assert.match(results["invalid.stormlab.yaml > invalid"].message, /error: .*sedes/);
  });

  test("are listed by `vitest list`", () => {
    assert.equal(runCommand(project, ["vitest", "list", "one/"]).stdout, "one/a b.stormlab.yaml > a b\n");
  });

  test("each failure shows its finding and a replay of its own", () => {
    const messages = ["one/a b.stormlab.yaml > a b", "two/a b.stormlab.yml > a b"].map((name) => results[name].message);
    for (const message of messages) assert.match(message, /FAIL .*expectation: /);
    const commands = new Set(messages.map((message) => message.split("Replay: ")[1].split("\n")[0]));
    assert.deepEqual([...commands].map((command) => runCommand(project, ["sh", "-c", command]).status), [1, 1]);
  });
});

test("a scenario's `node` is Vitest's own, even if it is not on PATH", () => {
  const project = createProject({
    "vitest.config.mjs": buildConfig({}),
    "app.mjs": "throw new Error(`node=${process.execPath};`);",
    "a.stormlab.yaml": "target: {command: [node, app.mjs]}\nseeds: 1",
  });
  const vitestPath = runCommand(project, ["sh", "-c", "command -v vitest"]).stdout.trim();
  const { stderr } = runCommand(project, [process.execPath, vitestPath, "run"], { PATH: "" });
  assert.ok(stderr.includes(`node=${process.execPath};`), stderr);
});

describe("the plugin's options", () => {
  test("`args` is forwarded, and the tag selects scenarios", () => {
    const project = createProject({
      "vitest.config.mjs": buildConfig({ args: ["--seeds", "2", "--out=kept"] }),
      "a.stormlab.yaml": FAILING_SCENARIO,
      "unit.test.mjs": 'import { test } from "vitest"; test("unit", () => {});',
    });
    const results = runVitest(project, "--tags-filter=stormlab");
    assert.match(results["a.stormlab.yaml > a"].message, /; 2 runs in /);
    assert.equal(results["unit.test.mjs > unit"].status, "skipped");
    assert.equal(readdirSync(join(project, "kept")).length, 1);
  });

  test("a missing directory in `scenarios` is an error", () => {
    const project = createProject({ "vitest.config.mjs": buildConfig({ scenarios: ["absent"] }) });
    const { status, stderr } = runCommand(project, ["vitest", "run", "--passWithNoTests"]);
    assert.match(stderr, /`scenarios` option lists .*absent, which is not a directory/);
    assert.equal(status, 1);
  });
});

describe("the fixture", () => {
  const project = createProject({
    "unit/mock.yaml": "script: [{says: Approved}]",
    "unit/mock.test.mjs": readFileSync("mock.test.mjs", "utf8"),
    "errors.test.mjs": `import { test } from "stormlab/vitest";
      test("absent script", { meta: { stormlabScript: "absent.yaml" } }, ({ stormlabUrl }) => {});
      test.concurrent("concurrent", ({ stormlabUrl }) => {});`,
  });
  /** @type {ReturnType<typeof runVitest>} */
  let results;
  before(() => void (results = runVitest(project)));

  test("passes the tests in mock.test.mjs, without the plugin", () => {
    const mockResults = Object.entries(results).filter(([name]) => name.startsWith("unit/"));
    assert.deepEqual(mockResults.map(([, result]) => result), Array(4).fill({ status: "passed", message: "" }));
  });

  test("reports why it cannot be used", () => {
    assert.match(results["errors.test.mjs > absent script"].message, /did not start:\nerror: .*absent\.yaml/);
    assert.match(results["errors.test.mjs > concurrent"].message, /a concurrent test cannot use it/);
  });
});
