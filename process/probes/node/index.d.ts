/** One request to the application. */
export interface Task {
  /** Stays the same when the request is sent again, after a restart or as a duplicate. */
  id: string;
  input: string;
  user: string;
  thread: string;
  /** The scenario's workflow plan (a tree of agents), if it has one. */
  plan: Record<string, unknown> | null;
  /** Aborts when the caller cancels. A handler that never reads it is never cancelled. */
  readonly signal: AbortSignal;
}

export type Status = "complete" | "partial" | "failed" | "cancelled";

/** The agents and tools whose work is missing, and the tools whose side effects may have happened. */
export interface OutcomeDetails {
  missing?: string[];
  effects?: string[];
}

/** How a task ended. A plain object with these fields is also accepted. */
export class Outcome {
  constructor(status: Status, text?: string, details?: OutcomeDetails);
  status: Status;
  text: string;
  missing?: string[];
  effects?: string[];
}

/** A tool failure that Stormlab injected. */
export class ToolError extends Error {}

/**
 * Lets Stormlab observe, delay and fail each call of a function, which then returns a promise or an async generator.
 * Its first argument is reported. If it supports abort, the delay ends when a signal among its arguments aborts.
 * Outside Stormlab this is the function itself.
 */
export function tool<A extends unknown[], R extends AsyncGenerator>(name: string, fn: (...args: A) => R): (...args: A) => R;
export function tool<A extends unknown[], T>(
  name: string,
  fn: (...args: A) => Generator<T>,
): (...args: A) => Generator<T> | AsyncGenerator<T>;
export function tool<A extends unknown[], R>(name: string, fn: (...args: A) => R): (...args: A) => R | Promise<Awaited<R>>;

/** Requests approval for one call of the tool `name`. `signal` cancels the request. Rejects outside Stormlab. */
export function approve(name: string, args?: object, options?: { signal?: AbortSignal }): Promise<boolean>;

/** Reports that the application wrote an audit record of one call of a tool. */
export function audit(name: string, args?: object): void;

/** Reports a write to memory. With no `status` it is recorded as a fact; `failed` marks a failed attempt. */
export function remember(text: string, status?: string | { status?: string }): void;

/** Reports a violation of the invariant `name` if `condition` is false. It never throws. */
export function assertAlways(condition: unknown, name: string): void;

/** Calls `handler` with each task that Stormlab starts. Throws outside Stormlab. */
export function main(handler: (task: Task) => unknown): void;
