// Provides the mock model as a Vitest fixture. index.d.mts documents it.

import { once } from "node:events";
import { get } from "node:http";
import { dirname, resolve } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { test as baseTest } from "vitest";

import { spawnStormlab } from "./spawn.mjs";

/** @type {import("vitest").TestAPI<import("./index.d.mts").StormlabFixtures>} */
export const test = baseTest.extend({
  stormlabUrl: async ({ task, onTestFinished }, use) => {
    // The first concurrent test to finish would restore the real keys and base URLs while the others still run.
    if (task.concurrent) throw new Error("`stormlabUrl` sets process.env, so a concurrent test cannot use it");

    const script = task.meta.stormlabScript;
    const args = script ? ["serve", resolve(dirname(task.file.filepath), script)] : ["serve"];
    const { child, result } = spawnStormlab(onTestFinished, args);
    child.stderr.on("data", (warning) => console.warn(warning.trimEnd()));
    const { value: firstLine } = await createInterface(child.stdout)[Symbol.asyncIterator]().next();
    if (!firstLine) throw new Error(`\`stormlab serve\` did not start:\n${(await result).output}`);
    const url = firstLine.slice(firstLine.indexOf("http://"));

    const variables = await fetchVariables(url);
    const previousVariables = Object.fromEntries(Object.keys(variables).map((name) => [name, process.env[name]]));
    setVariables(variables);
    await use(url);
    setVariables(previousVariables);
  },
});

/**
 * Returns the variables that point each provider's client at the mock model at `url`.
 * @param {string} url
 */
async function fetchVariables(url) {
  // Neither `fetch` nor the global agent is used: tests may mock the first, and both may go through a proxy.
  const [response] = await once(get(`${url}/stormlab/environment`, { agent: false }), "response");
  return /** @type {Record<string, string>} */ (await json(response));
}

/** @param {Record<string, string | undefined>} variables An undefined value removes the variable. */
function setVariables(variables) {
  for (const [name, value] of Object.entries(variables)) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}
