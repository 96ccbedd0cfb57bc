// Collects Stormlab's scenario files as Vitest tests. plugin.d.mts documents the options.

import { statSync } from "node:fs";
import { join, parse, relative, resolve } from "node:path";

const SCENARIO_MODULE = join(import.meta.dirname, "scenario.mjs");

/** @type {typeof import("./plugin.d.mts").stormlab} */
export const stormlab = ({ scenarios = [], args = [] } = {}) => {
  /** @type {import("vitest/node").TestProject[]} */
  const projects = [];
  return {
    name: "stormlab",
    // A YAML plugin would fail to parse the generated module, so it must run first.
    enforce: "post",

    configureVitest({ project }) {
      const { config } = project;
      // Scenarios are selected only by path, since unrelated YAML files could match by content.
      const patterns = scenarios.map((directory) => buildDirectoryPattern(config, directory));
      config.include = [...config.include, "**/*.stormlab.{yaml,yml}", ...patterns];
      config.exclude = [...config.exclude, "**/.stormlab/**"];
      if (!config.tags.some(({ name }) => name === "stormlab")) {
        config.tags = [...config.tags, { name: "stormlab", description: "A Stormlab scenario file", timeout: 0 }];
      }
      project.provide("stormlabArgs", args);
      projects.push(project);
    },

    transform(_, path) {
      if (!/\.ya?ml$/.test(path) || !projects.some((project) => project.matchesTestGlob(path))) return null;
      const name = parse(path).name.replace(/\.stormlab$/, "");
      // `vitest list` finds tests without running the module, so the call to `test` must be in its source.
      const code = `import { test } from "vitest";
import { runScenario } from ${JSON.stringify(SCENARIO_MODULE)};
test(${JSON.stringify(name)}, { tags: ["stormlab"] }, runScenario);`;
      // Each of the three lines maps to the start of the scenario. `vitest list` fails on an empty source map.
      return { code, map: { version: 3, sources: [path], names: [], mappings: "AAAA;AAAA;AAAA" } };
    },
  };
};

/**
 * Returns the glob pattern of the YAML files under `directory`.
 * @param {import("vitest/node").ResolvedConfig} config
 * @param {string} directory
 */
function buildDirectoryPattern({ root, dir }, directory) {
  const path = resolve(root, directory);
  if (!statSync(path, { throwIfNoEntry: false })?.isDirectory()) {
    throw new Error(`the stormlab plugin's \`scenarios\` option lists ${path}, which is not a directory`);
  }
  const escapedPath = relative(dir || root, path).replace(/[()[\]{}*?!+@|]/g, "\\$&");
  return join(escapedPath, "**/*.{yaml,yml}");
}
