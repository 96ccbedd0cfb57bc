import type { Plugin } from "vitest/config";

export interface StormlabOptions {
  /** Directories in which every YAML file is a scenario, relative to the project's root. */
  scenarios?: string[];
  /** Options for each `stormlab test`, such as `["--seeds", "20"]`. */
  args?: string[];
}

/** Runs each `*.stormlab.{yaml,yml}` file, and each file in `options.scenarios`, as a test tagged `stormlab`. */
export function stormlab(options?: StormlabOptions): Plugin;

declare module "vitest" {
  interface ProvidedContext {
    /** The plugin's `args`, as passed to the workers. */
    stormlabArgs: string[];
  }
}
