// Loaded before the application, so that `import "stormlab"` works where that package, the instrumentation
// library, is not installed. NODE_PATH applies only to `require`.
"use strict";

const { registerHooks } = require("node:module");
const { pathToFileURL } = require("node:url");

const embeddedLibraryPath = require.resolve("./index.cjs");
const url = pathToFileURL(embeddedLibraryPath).href;

if (/\btsx\b/.test([...process.execArgv, process.env.NODE_OPTIONS].join(" "))) require("./tsx.cjs");

/** Whether the application has its own copy of the package. */
function isPackageInstalled() {
  try {
    return require.resolve("stormlab", { paths: [process.cwd()] }) !== embeddedLibraryPath;
  } catch {
    // The application has replaced NODE_PATH.
    return false;
  }
}

// Deno also loads this script, and resolves packages in its own way.
if (!process.versions.deno && !isPackageInstalled()) {
  /** @type {import("node:module").ResolveHookSync} */
  const resolveHook = (name, context, next) =>
    name === "stormlab" ? { url, shortCircuit: true } : next(name, context);
  registerHooks?.({ resolve: resolveHook });
}
