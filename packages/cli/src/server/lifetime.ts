/** Start and shutdown of a long-running command: signals, cleanup, and a deadline for stopping. */
import { setTimeout as sleep } from "node:timers/promises";
import { EXIT } from "../terminal/exit.js";
import { printError } from "../terminal/output.js";

const SHUTDOWN_MS_MAX = 10_000;
const WAIT_MS_MAX = 30_000;

/** Holds what a command has opened, and closes it in reverse order when the command stops or fails to start. */
export class Lifetime {
  readonly #cleanups: (() => unknown)[] = [];
  /** How long stopping may take. */
  shutdownMs = SHUTDOWN_MS_MAX;
  #deadline: NodeJS.Timeout | undefined;

  /** Starts a command, and resolves once it has been told to stop and has closed everything. */
  static async run(start: (lifetime: Lifetime) => Promise<void>, { endsByItself = false } = {}): Promise<void> {
    const lifetime = new Lifetime();
    const toldToStop = lifetime.#waitForStopSignal();
    try {
      await start(lifetime);
      if (!endsByItself) await toldToStop;
    } finally {
      lifetime.#beginStopping();
      for (const cleanup of lifetime.#cleanups.toReversed()) await cleanup();
    }
  }

  get stopping(): boolean {
    return this.#deadline !== undefined;
  }

  defer(cleanup: () => unknown): void {
    this.#cleanups.push(cleanup);
  }

  /** Polls `condition`. Resolves with false if the command begins to stop, or time runs out, before it holds. */
  async waitUntil(condition: () => Promise<boolean> | boolean, pollMs: number): Promise<boolean> {
    const deadline = performance.now() + WAIT_MS_MAX;
    while (!(await condition())) {
      if (this.stopping || performance.now() > deadline) return false;
      await sleep(pollMs);
    }
    return true;
  }

  #waitForStopSignal(): Promise<void> {
    return new Promise((resolve) => {
      // A second signal does not force an exit, because under npm a single Ctrl-C arrives twice.
      const stop = (): void => {
        this.#beginStopping();
        resolve();
      };
      process.on("SIGINT", stop).on("SIGTERM", stop);
      // The IPC channel to a parent `cluster` closes however the parent ends, perhaps before this code has loaded.
      process.on("disconnect", stop);
      if (process.connected === false) stop();
    });
  }

  #beginStopping(): void {
    this.#deadline ??= setTimeout(() => {
      printError(`Gave up on a clean shutdown after ${this.shutdownMs / 1000} s.`);
      process.exit(EXIT.failed);
    }, this.shutdownMs);
  }
}
