/**
 * Holds single writes back while earlier ones are in flight, and then sends them together, so that they share messages
 * and commits. A write that finds none in flight is sent at once.
 */
import { type Edit, type Env, guessChannelCount, NARROW_CHANNELS_MAX } from "@shardfeed/core";
import type { Target } from "../routing/router.js";
import type { WriteOptions, WriteOutcome } from "../service.js";

export type Send = (target: Target, edits: readonly Edit[], options: WriteOptions) => Promise<WriteOutcome>;

interface Group {
  readonly target: Target;
  readonly options: WriteOptions;
  readonly edits: Edit[];
  readonly callers: { resolve(outcome: WriteOutcome): void; reject(error: unknown): void }[];
}

/** The longest that a write waits for earlier ones, however slow they are. */
export const LINGER_MS = 10;
const BODY_LENGTH_MAX = 16 * 1024;

/** Whether the edit is small enough not to delay others in the same message. */
export function isBatchable({ body, attachments }: Edit): boolean {
  return body.length <= BODY_LENGTH_MAX && attachments.length === 0 && guessChannelCount(body) <= NARROW_CHANNELS_MAX;
}

export class WriteBatcher {
  #groups = new Map<string, Group>();
  /** The unanswered groups of the last send. The next send forgets them, so a stuck group delays others only once. */
  #inFlight = new Set<Group>();
  #cancelLinger: (() => void) | undefined;

  constructor(
    private readonly env: Env,
    private readonly send: Send,
  ) {}

  write(target: Target, edit: Edit, options: WriteOptions): Promise<WriteOutcome> {
    return new Promise((resolve, reject) => {
      const key = `${target.db.uuid} ${target.range}/${target.db.q} ${target.local} ${options.newEdits} ${options.w}`;
      const group = this.#groups.get(key) ?? { target, options, edits: [], callers: [] };
      this.#groups.set(key, group);
      group.edits.push(edit);
      group.callers.push({ resolve, reject });
      if (this.#inFlight.size === 0) this.#sendAll();
      else this.#cancelLinger ??= this.env.after(LINGER_MS, () => this.#sendAll());
    });
  }

  #sendAll(): void {
    this.#cancelLinger?.();
    this.#cancelLinger = undefined;
    this.#inFlight = new Set(this.#groups.values());
    this.#groups = new Map();
    for (const group of this.#inFlight) void this.#sendOne(group);
  }

  async #sendOne(group: Group): Promise<void> {
    const { target, edits, options, callers } = group;
    try {
      const { results, quorum } = await this.send(target, edits, options);
      for (const [index, caller] of callers.entries())
        caller.resolve({ results: results.slice(index, index + 1), quorum });
    } catch (error) {
      for (const caller of callers) caller.reject(error);
    }
    if (this.#inFlight.delete(group) && this.#inFlight.size === 0) this.#sendAll();
  }
}
