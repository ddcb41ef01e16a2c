import { EXIT } from "../terminal/exit.js";
import { complain } from "../terminal/terminal.js";

const SHUTDOWN_MS_MAX = 10_000;

type Release = () => Promise<void> | void;

/** What a command has opened, to be closed in reverse order when it is told to stop or fails to start. */
export class Lifetime {
  readonly #releases: Release[] = [];
  /** How long stopping may take. */
  shutdownMs = SHUTDOWN_MS_MAX;
  #deadline: NodeJS.Timeout | undefined;

  /** Starts a command, and resolves once it has been told to stop and has closed everything. */
  static async run(start: (lifetime: Lifetime) => Promise<void>, { endsByItself = false } = {}): Promise<void> {
    const lifetime = new Lifetime();
    const toldToStop = lifetime.#listen();
    try {
      await start(lifetime);
      if (!endsByItself) await toldToStop;
    } finally {
      lifetime.#beginStopping();
      for (const release of lifetime.#releases.toReversed()) await release();
    }
  }

  get stopping(): boolean {
    return this.#deadline !== undefined;
  }

  defer(release: Release): void {
    this.#releases.push(release);
  }

  #listen(): Promise<void> {
    return new Promise((resolve) => {
      // A second signal does not hurry it: under npm, one Ctrl-C arrives twice.
      const stop = (): void => {
        this.#beginStopping();
        resolve();
      };
      process.on("SIGINT", stop).on("SIGTERM", stop);
      // The channel from `cluster` closes however that process ends, perhaps before this one has loaded.
      process.on("disconnect", stop);
      if (process.connected === false) stop();
    });
  }

  #beginStopping(): void {
    this.#deadline ??= setTimeout(() => {
      complain(`Gave up on a clean shutdown after ${this.shutdownMs / 1000} s.`);
      process.exit(EXIT.failed);
    }, this.shutdownMs);
  }
}
