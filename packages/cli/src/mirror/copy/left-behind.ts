/** The revisions of one database that the feed has passed and the target lacks. They are tried again later. */
import type { Change, Failure } from "../protocol/revision.js";
import { groupById, type Outcome } from "./transfer.js";

/** The list is part of the checkpoint, which must fit in a small document. */
const LISTED_LENGTH_MAX = 64 * 1024;
const RETRY_MS = 60_000;

interface Entry extends Change {
  /** Empty for a revision that was postponed, or that an earlier run left. */
  readonly failures: readonly Failure[];
  readonly dueAtMs: number;
}

export class LeftBehind {
  /** The feed's position before the first revision that did not fit in the list. */
  rereadFrom: string | undefined;
  readonly #entries = new Map<string, Entry>();
  #length = 0;
  #unlistedFailures = 0;

  constructor(listed: readonly Change[]) {
    for (const change of listed) this.#add({ ...change, failures: [], dueAtMs: 0 });
  }

  get listed(): Change[] {
    return [...this.#entries.values()].map(({ id, revs }) => ({ id, revs }));
  }

  get failureCount(): number {
    return [...this.#entries.values()].reduce((sum, { failures }) => sum + failures.length, this.#unlistedFailures);
  }

  due(): Change[] {
    return [...this.#entries.values()].filter(({ dueAtMs }) => dueAtMs <= performance.now());
  }

  /**
   * Records what became of `changes`, which the feed listed after `since`. A row lists all the leaves of its document,
   * so it settles whatever failed of that document before. Returns the failures that were not known.
   */
  record(changes: readonly Change[], { failures, postponed }: Omit<Outcome, "written">, since: string): Failure[] {
    const isKnown = ({ id, rev, reason }: Failure): boolean =>
      this.#entries.get(id)?.failures.some((known) => known.rev === rev && known.reason === reason) ?? false;
    const news = failures.filter((failure) => !isKnown(failure));
    if (this.#entries.size > 0) for (const { id } of changes) this.#remove(id);
    for (const change of groupById([...failures, ...postponed])) {
      const own = failures.filter(({ id }) => id === change.id);
      const entry = { ...change, failures: own, dueAtMs: own.length > 0 ? performance.now() + RETRY_MS : 0 };
      // Design documents are few, and one that was postponed must not be forgotten.
      if (own.length === 0 || this.#length + lengthOf(entry) <= LISTED_LENGTH_MAX) this.#add(entry);
      else {
        this.rereadFrom ??= since;
        this.#unlistedFailures += own.length;
      }
    }
    return news;
  }

  #add(entry: Entry): void {
    this.#entries.set(entry.id, entry);
    this.#length += lengthOf(entry);
  }

  #remove(id: string): void {
    const entry = this.#entries.get(id);
    if (entry) this.#length -= lengthOf(entry);
    this.#entries.delete(id);
  }
}

function lengthOf({ id, revs }: Change): number {
  return JSON.stringify({ id, revs }).length;
}
