// Loaded before an application that tsx compiles. tsx runs esbuild, which bypasses Stormlab's `LD_PRELOAD` library.
"use strict";

const childProcess = require("node:child_process");

// By default, esbuild keeps running as a service. This makes it exit after each request.
process.env.ESBUILD_WORKER_THREADS = "0";

/** `command: "transform"` in esbuild's binary protocol. Unlike `build`, that command writes no file of the application. */
const TRANSFORM_COMMAND = Buffer.from("command\x03\x09\0\0\0transform");

// The preloaded library allows esbuild only under the name `esbuild-transform`.
childProcess.execFileSync = new Proxy(childProcess.execFileSync, {
  apply(execFileSync, self, parameters) {
    const [file, commandArguments, options] = parameters;
    const isTransform =
      String(file).endsWith("/esbuild") &&
      options?.input instanceof Uint8Array &&
      Buffer.from(options.input).includes(TRANSFORM_COMMAND);
    const renamedParameters = [file, commandArguments, { ...options, argv0: "esbuild-transform" }];
    return Reflect.apply(execFileSync, self, isTransform ? renamedParameters : parameters);
  },
});
