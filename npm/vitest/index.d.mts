import type { TestAPI } from "vitest";

export interface StormlabFixtures {
  /** The URL of a new mock model. During the test, the providers' variables in `process.env` hold it, with dummy keys. */
  stormlabUrl: string;
}

/** Vitest's `test`, with the `stormlabUrl` fixture. */
export const test: TestAPI<StormlabFixtures>;

declare module "vitest" {
  interface TaskMeta {
    /** The scenario that the mock model at `stormlabUrl` follows, relative to the test file. */
    stormlabScript?: string;
  }
}
