import { createHash } from "node:crypto";
import { type BranchId, type Clock, type FailoverLog, join, type Position, ZERO } from "@shardfeed/core";
import type { Disk } from "./disk.js";
import type { Stretch } from "./entry-log.js";
import type { KeyFamily } from "./key-family.js";
import type { CopyKeys } from "./keys.js";

/** Frontiers of the channel's latest entries, and of its latest removals that have been trimmed. */
export interface ChannelClocks {
  readonly clock: Clock;
  readonly trimmed: Clock;
}

/** The marks among the seqs from `base`, a character each, in any order. Those of several channels can be joined. */
export interface Block {
  readonly base: number;
  readonly marks: string;
}

export const BLOCK_SEQS = 1024;
/** Keeps a mark clear of control characters. */
const FIRST_CODE = 0x20;
const NAME_LENGTH_MAX = 100;
const WRITTEN_MAX = 10_000;
const EMPTY: ChannelClocks = { clock: ZERO, trimmed: ZERO };

/** A name in a key: no name is a prefix of another, and none is long. */
function keyName(channel: string): string {
  const quoted = JSON.stringify(channel);
  return quoted.length <= NAME_LENGTH_MAX ? quoted : `#${createHash("sha256").update(quoted).digest("base64url")}`;
}

function codeOf(seq: number, removal: boolean): string {
  return String.fromCharCode(FIRST_CODE + 2 * (seq % BLOCK_SEQS) + Number(removal));
}

export function forEachMark({ base, marks }: Block, visit: (seq: number, removal: boolean) => void): void {
  for (let at = 0; at < marks.length; at++) {
    const code = marks.charCodeAt(at) - FIRST_CODE;
    visit(base + (code >> 1), (code & 1) === 1);
  }
}

/** The clocks of the channels that a node's copies wrote to lately, which spares most writes a look-up. */
export class WrittenClocks {
  readonly #bySlot = new Map<string, Map<string, ChannelClocks>>();
  #size = 0;

  get(slot: string, channel: string): ChannelClocks | undefined {
    return this.#bySlot.get(slot)?.get(channel);
  }

  set(slot: string, channel: string, clocks: ChannelClocks): void {
    // Starting afresh costs one look-up a channel, and less than keeping an order on every write.
    if (this.#size >= WRITTEN_MAX) {
      this.#bySlot.clear();
      this.#size = 0;
    }
    if (channel.length > NAME_LENGTH_MAX) return;
    const channels = this.#bySlot.get(slot) ?? new Map<string, ChannelClocks>();
    this.#size += Number(!channels.has(channel));
    this.#bySlot.set(slot, channels.set(channel, clocks));
  }
}

/**
 * For each channel, the positions of its entries. A block of 1,024 seqs is a list with one character for each entry that
 * it has, so a dense channel needs few keys and a sparse one no padding. docs/channels.md compares the alternatives.
 */
export class ChannelIndex {
  readonly #disk: Disk;
  readonly #keys: CopyKeys;
  readonly #log: FailoverLog;
  readonly #stored: KeyFamily;
  readonly #written: WrittenClocks;
  /** Changed since the last commit began. */
  #clocks: Map<string, ChannelClocks> | undefined;

  constructor(disk: Disk, keys: CopyKeys, log: FailoverLog, stored: KeyFamily, written: WrittenClocks) {
    this.#stored = stored;
    this.#written = written;
    this.#disk = disk;
    this.#keys = keys;
    this.#log = log;
  }

  clocks(channel: string): ChannelClocks {
    const known = this.#clocks?.get(channel) ?? this.#written.get(this.#keys.slot, channel);
    const stored = known ? undefined : this.#stored.get(keyName(channel));
    return known ?? (stored === undefined ? EMPTY : (JSON.parse(stored) as ChannelClocks));
  }

  has(channel: string, [branch, seq]: Position, removal: boolean): boolean {
    const block = this.#disk.get(this.#blockKey(channel, branch, seq)) ?? "";
    return block.includes(codeOf(seq, removal), block.indexOf(":") + 1);
  }

  add(channel: string, [branch, seq]: Position, removal: boolean): void {
    const key = this.#blockKey(channel, branch, seq);
    const base = seq - (seq % BLOCK_SEQS);
    const clocks = this.clocks(channel);
    // In a sparse channel most entries begin a block, which the clock tells without a look-up.
    const isNew = clocks === EMPTY || (clocks.clock[branch] ?? base) < base;
    const block = (isNew ? undefined : this.#disk.get(key)) ?? `${base}:`;
    const code = codeOf(seq, removal);
    if (!block.includes(code, block.indexOf(":") + 1)) this.#disk.put(key, block + code);
    this.#change(channel, { clock: join(clocks.clock, { [branch]: seq }), trimmed: clocks.trimmed });
  }

  delete(channel: string, [branch, seq]: Position, removal: boolean): void {
    const key = this.#blockKey(channel, branch, seq);
    const block = this.#disk.get(key) ?? "";
    const marks = block.indexOf(":") + 1;
    const at = block.indexOf(codeOf(seq, removal), marks);
    if (at < 0) return;
    if (block.length === marks + 1) this.#disk.delete(key);
    else this.#disk.put(key, block.slice(0, at) + block.slice(at + 1));
  }

  /** Deletes a removal that a reader may not have been told of. */
  trim(channel: string, [branch, seq]: Position): void {
    const { clock, trimmed } = this.clocks(channel);
    this.delete(channel, [branch, seq], true);
    this.#change(channel, { clock, trimmed: join(trimmed, { [branch]: seq }) });
  }

  /** Up to `blocksMax` blocks from one end of a synced stretch, and the seq up to which those are all. */
  async read(
    channel: string,
    stretch: Stretch,
    blocksMax: number,
    reverse: boolean,
  ): Promise<{ blocks: Block[]; through: number }> {
    const { branch, first, last } = stretch;
    const [gte, lt] = [this.#blockKey(channel, branch, first), this.#blockKey(channel, branch, last + BLOCK_SEQS)];
    const texts =
      gte === this.#blockKey(channel, branch, last)
        ? [this.#disk.get(gte) ?? "0:"]
        : await this.#disk.store.values({ gte, lt, reverse, limit: blocksMax, bytesMax: 2 ** 30 });
    const blocks = texts.map((text) => ({ base: Number.parseInt(text, 10), marks: text.slice(text.indexOf(":") + 1) }));
    if (blocks.length < blocksMax) return { blocks, through: reverse ? first : last };
    const { base } = blocks.at(-1) as Block;
    return { blocks, through: reverse ? Math.max(first, base) : Math.min(last, base + BLOCK_SEQS - 1) };
  }

  flush(): void {
    for (const [channel, { clock, trimmed }] of this.#clocks ?? []) {
      const folded: ChannelClocks = { clock: this.#log.frontier(clock), trimmed: this.#log.frontier(trimmed) };
      this.#stored.put(keyName(channel), JSON.stringify(folded));
      this.#written.set(this.#keys.slot, channel, folded);
    }
    this.#clocks = undefined;
  }

  #change(channel: string, clocks: ChannelClocks): void {
    this.#clocks ??= new Map();
    this.#clocks.set(channel, clocks);
  }

  #blockKey(channel: string, branch: BranchId, seq: number): string {
    return this.#keys.channelBlock(keyName(channel), branch, Math.floor(seq / BLOCK_SEQS));
  }
}
