/**
 * What a reader is given while its channels change. It reads the log again from zero, and each entry is judged by what
 * the reader held at that position. token/coverage.ts says how a token keeps that.
 */
import { ALL_CHANNELS, isInAny } from "./channels.js";
import { type Clock, highestSeq, type Position } from "./clock.js";
import type { Row } from "./entry.js";
import type { FailoverLog } from "./failover-log.js";

/** An earlier layer of the reader's token, in one range. The clocks are frontiers. */
export interface HeldLayer {
  readonly channels: readonly string[];
  readonly clock: Clock;
  readonly start: Clock;
}

export interface ChannelChange {
  /** Oldest first. */
  readonly held: readonly HeldLayer[];
  /** The reader's channels from now on. */
  readonly channels: readonly string[];
  readonly revocations: boolean;
  readonly hasLeftovers: boolean;
}

/** Whether the reader gets the entry as any feed would give it, or is told that it can no longer see the document. */
export type BackfillVerdict = "row" | "revoked" | undefined;

type Names = ReadonlySet<string>;

const isIn = (row: Row, set: Names): boolean =>
  set.has(ALL_CHANNELS) ? !row.deleted : isInAny(row.extras.channels, set);
const leaves = (row: Row, set: Names): boolean =>
  set.has(ALL_CHANNELS) ? row.deleted : isInAny(row.extras.removed, set);

/** The names that are in `some`, and that `others` lacks. */
export function channelsBeyond(some: Iterable<string>, others: Names): string[] {
  return others.has(ALL_CHANNELS) ? [] : [...some].filter((name) => !others.has(name));
}

export class Backfill {
  /** All that the earlier layers have passed. */
  readonly passed: Clock;
  /** The channels that the reader has lost, if it asks to be told. */
  readonly lost: Names;
  readonly #now: Names;
  readonly #layers: readonly { readonly set: Names; readonly clock: Clock }[];

  constructor(
    private readonly log: FailoverLog,
    private readonly change: ChannelChange,
  ) {
    const { held, channels, revocations } = change;
    this.#now = new Set(channels);
    this.#layers = held.map((layer) => ({ set: new Set(layer.channels), clock: layer.clock }));
    this.passed = held.reduce((all: Clock, { clock }) => log.join(all, clock), {});
    this.lost = new Set(revocations ? held.flatMap((layer) => channelsBeyond(layer.channels, this.#now)) : []);
  }

  /** The channels in which a reader at `clock` can find rows, up to `passed` if it is not yet there. */
  channelsToRead(clock: Clock): string[] {
    const wanted = this.log.includes(clock, this.passed)
      ? this.#now
      : this.#layers.flatMap(({ set }) => channelsBeyond(this.#now, set));
    return [...new Set([...wanted, ...this.lost])];
  }

  /** Whether an earlier layer has left the reader with this entry. */
  isHeld(position: Position, row: Row): boolean {
    const held = this.#heldAt(position);
    return !!held && isIn(row, held);
  }

  #heldAt([branch, seq]: Position): Names | undefined {
    return this.#layers.findLast(({ clock }) => this.log.covers(clock, branch, seq))?.set;
  }

  judge(position: Position, row: Row): BackfillVerdict {
    const held = this.#heldAt(position);
    const isPresent = isIn(row, this.#now);
    if (held) {
      if (isIn(row, held)) return !isPresent && this.change.revocations ? "revoked" : undefined;
      // A deletion in a channel that is new to the reader concerns it only if it has had that channel before.
      return isPresent || (this.change.hasLeftovers && leaves(row, this.#now) && !leaves(row, held))
        ? "row"
        : undefined;
    }
    if (isPresent || leaves(row, this.#now)) return "row";
    // The entry that the reader was given may have been replaced by this one, unless the document is newer than that.
    return row.born <= highestSeq(this.passed) && (isIn(row, this.lost) || leaves(row, this.lost))
      ? "revoked"
      : undefined;
  }
}
