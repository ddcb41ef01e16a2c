/** Rule 3: the one scan, which serves feeds and replication. */
import { type BranchId, type Clock, covers, idOf, join, type Position } from "@shardfeed/core";
import type { Budget, Stored, Stretch } from "../storage/entry-log.js";
import type { Copy } from "./copy.js";

/** The entries found on one branch. */
export interface Slice {
  readonly branch: BranchId;
  /** The clock reached before them. */
  readonly from: Clock;
  readonly entries: Stored[];
}

export interface Scanned {
  readonly slices: Slice[];
  readonly reached: Clock;
  /** A durable clock that covers every entry for whose sake another was passed over. */
  readonly owed: Clock;
}

export interface ScanOptions extends Budget {
  /** Whether whole entries are needed, or rows will do. */
  readonly whole: boolean;
  /** Bytes that an entry will cost beyond its text. */
  readonly weigh?: ((entry: Stored) => number) | undefined;
}

/** What `horizon` covers and `from` does not, in scan order. */
export function stretches(copy: Copy, from: Clock, horizon: Clock): Stretch[] {
  return copy.log
    .ordered(horizon)
    .map(({ uuid, first }) => ({
      branch: uuid,
      first: Math.max(first, (from[uuid] ?? 0) + 1),
      last: horizon[uuid] as number,
    }))
    .filter(({ first, last }) => first <= last);
}

/** Reads on from `from` towards `horizon`, which the copy must have synced, until the budget is spent. */
export async function scan(copy: Copy, from: Clock, horizon: Clock, options: ScanOptions): Promise<Scanned> {
  const sieve = new Sieve(copy, options);
  const slices: Slice[] = [];
  let reached = from;
  for (const stretch of stretches(copy, from, horizon)) {
    const { branch, last } = stretch;
    const slice: Slice = { branch, from: reached, entries: [] };
    for (let { first } = stretch; first <= last && !sieve.full; ) {
      const { entries, through } = await copy.entries.read({ branch, first, last }, sieve.budget);
      const seq = sieve.sift(branch, entries, slice.entries) ?? through;
      reached = join(reached, { [branch]: seq });
      first = seq + 1;
    }
    if (slice.entries.length > 0) slices.push(slice);
    if (!covers(reached, branch, last)) break;
  }
  return { slices, reached, owed: join(sieve.owed, copy.sweeper.sweptFor) };
}

/** Reads backwards from the end of `rest`. What it has reached is the part of `rest` that remains. */
export async function scanBackwards(copy: Copy, rest: Clock, options: ScanOptions): Promise<Scanned> {
  const sieve = new Sieve(copy, options);
  const stretch = stretches(copy, {}, rest).at(-1);
  if (!stretch || sieve.full) return { slices: [], reached: rest, owed: sieve.owed };
  const { branch, first } = stretch;
  const slice: Slice = { branch, from: rest, entries: [] };
  const { entries, through } = await copy.entries.read(stretch, sieve.budget, true);
  const seq = sieve.sift(branch, entries, slice.entries) ?? through;
  const { [branch]: _passed, ...others } = rest;
  const reached = seq > first ? { ...others, [branch]: seq - 1 } : others;
  return { slices: slice.entries.length > 0 ? [slice] : [], reached, owed: sieve.owed };
}

/** How many heads a scan would meet. */
export function countHeads(copy: Copy, from: Clock, horizon: Clock): number {
  return stretches(copy, from, horizon).reduce(
    (heads, { branch, first, last }) => heads + copy.entries.heads.count(branch, first, last),
    0,
  );
}

/** Decides which stored entries a scan shows, and keeps its budget. */
export class Sieve {
  owed: Clock;
  readonly budget: { entries: number; bytes: number };
  readonly #copy: Copy;
  readonly #whole: boolean;
  readonly #weigh: ScanOptions["weigh"];

  constructor(copy: Copy, { entries, bytes, whole, weigh }: ScanOptions) {
    this.#weigh = weigh;
    this.owed = copy.durable;
    this.budget = { entries, bytes };
    this.#copy = copy;
    this.#whole = whole;
  }

  get full(): boolean {
    return this.budget.entries <= 0 || this.budget.bytes <= 0;
  }

  /** Adds the entries to show to `shown`. If the budget runs out, returns the seq of the last one considered. */
  sift(branch: BranchId, entries: readonly Stored[], shown: Stored[]): number | undefined {
    const copy = this.#copy;
    copy.checkOpen();
    const trimmedSeq = copy.trimmed[branch] ?? 0;
    for (const found of entries) {
      const { seq, deleted } = found.row;
      let entry = found;
      if (
        !(deleted && seq <= trimmedSeq) &&
        (copy.entries.heads.has(branch, seq) || this.#isNeeded([branch, seq], found))
      ) {
        if (this.#whole) entry = copy.entries.whole(branch, found);
        shown.push(entry);
        this.budget.entries--;
        if (this.#weigh) this.budget.bytes -= this.#weigh(entry);
      }
      this.budget.bytes -= entry.text.length;
      if (this.full) return seq;
    }
    return undefined;
  }

  /** Rule 4, for an entry that is no head. It may have been swept since it was read. */
  #isNeeded(position: Position, { row }: Stored): boolean {
    const { documents, entries } = this.#copy;
    const record = documents.record(idOf(row));
    if (!record || !entries.get(position)) return false;
    const replacement = documents.replacementOf(position, record);
    if (replacement) this.owed = join(this.owed, this.#copy.log.unfold({ [replacement[0]]: replacement[1] }));
    return !replacement;
  }
}
