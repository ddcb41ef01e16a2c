import { createHash } from "node:crypto";
import {
  type BranchId,
  type Clock,
  type FailoverLog,
  isZero,
  join,
  type Position,
  type Stretch,
  ZERO,
} from "@shardfeed/core";
import type { GroupCommit } from "./group-commit.js";
import type { KeyFamily } from "./key-family.js";
import type { CopyKeys } from "./keys.js";
import type { Channel, WrittenChannels } from "./written-channels.js";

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

/** A name in a key: no name is a prefix of another, and none is long. */
function keyName(channel: string): string {
  const quoted = JSON.stringify(channel);
  return quoted.length <= NAME_LENGTH_MAX ? quoted : `#${createHash("sha256").update(quoted).digest("base64url")}`;
}

function codeOf(seq: number, removal: boolean): string {
  return String.fromCharCode(FIRST_CODE + 2 * (seq % BLOCK_SEQS) + Number(removal));
}

export function forEachPosting({ base, marks }: Block, visit: (seq: number, removal: boolean) => void): void {
  for (let at = 0; at < marks.length; at++) {
    const code = marks.charCodeAt(at) - FIRST_CODE;
    visit(base + (code >> 1), (code & 1) === 1);
  }
}

/**
 * For each channel, the positions of its entries. A block of 1,024 seqs is a list with one character for each entry that
 * it has, so a dense channel needs few keys and a sparse one no padding. docs/guides/channels.md compares the alternatives.
 */
export class ChannelIndex {
  readonly #disk: GroupCommit;
  readonly #keys: CopyKeys;
  readonly #log: FailoverLog;
  readonly #stored: KeyFamily;
  readonly #written: WrittenChannels;
  /** Changed since the last commit began. */
  #changed: Map<string, Channel> | undefined;

  constructor(disk: GroupCommit, keys: CopyKeys, log: FailoverLog, stored: KeyFamily, written: WrittenChannels) {
    this.#stored = stored;
    this.#written = written;
    this.#disk = disk;
    this.#keys = keys;
    this.#log = log;
  }

  clocks(name: string): ChannelClocks {
    const { clock, trimmed } = this.#changed?.get(name) ?? this.#written.get(this.#keys.slot, name) ?? this.#load(name);
    return { clock: { ...clock }, trimmed };
  }

  has(channel: string, [branch, seq]: Position, removal: boolean): boolean {
    const block = this.#disk.get(this.#blockKey(keyName(channel), branch, seq)) ?? "";
    return block.includes(codeOf(seq, removal), block.indexOf(":") + 1);
  }

  add(name: string, [branch, seq]: Position, removal: boolean): void {
    const channel = this.#change(name);
    const key = this.#blockKey(channel.key, branch, seq);
    const base = seq - (seq % BLOCK_SEQS);
    const latest = channel.clock[branch];
    // In a sparse channel most entries begin a block, which the clock tells without a look-up.
    const isNew = latest === undefined ? isZero(channel.clock) : latest < base;
    const block = (isNew ? undefined : this.#disk.get(key)) ?? `${base}:`;
    const code = codeOf(seq, removal);
    if (!block.includes(code, block.indexOf(":") + 1)) this.#disk.put(key, block + code);
    // An old entry may come again after a loss. It must not pass for the latest of a branch that was folded away.
    if (latest === undefined && this.#log.covers(channel.clock, branch, seq)) return;
    channel.clock[branch] = Math.max(latest ?? 0, seq);
  }

  delete(channel: string, [branch, seq]: Position, removal: boolean): void {
    const key = this.#blockKey(keyName(channel), branch, seq);
    const block = this.#disk.get(key) ?? "";
    const marks = block.indexOf(":") + 1;
    const at = block.indexOf(codeOf(seq, removal), marks);
    if (at < 0) return;
    if (block.length === marks + 1) this.#disk.delete(key);
    else this.#disk.put(key, block.slice(0, at) + block.slice(at + 1));
  }

  /** Deletes a removal that a reader may not have been told of. */
  trim(name: string, [branch, seq]: Position): void {
    const channel = this.#change(name);
    this.delete(name, [branch, seq], true);
    channel.trimmed = join(channel.trimmed, { [branch]: seq });
  }

  /** Up to `blocksMax` blocks from one end of a synced stretch, and the seq up to which those are all. */
  async read(
    channel: string,
    stretch: Stretch,
    blocksMax: number,
    reverse: boolean,
  ): Promise<{ blocks: Block[]; through: number }> {
    const { branch, first, last } = stretch;
    const key = keyName(channel);
    const [gte, lt] = [this.#blockKey(key, branch, first), this.#blockKey(key, branch, last + BLOCK_SEQS)];
    // The stretch has fewer blocks than that, and the store need not check a short answer for more.
    const limit = Math.min(blocksMax, Math.ceil((last - first) / BLOCK_SEQS) + 2);
    const texts =
      gte === this.#blockKey(key, branch, last)
        ? [this.#disk.get(gte) ?? "0:"]
        : await this.#disk.store.values({ gte, lt, reverse, limit, bytesMax: 2 ** 30 });
    const blocks = texts.map((text) => ({ base: Number.parseInt(text, 10), marks: text.slice(text.indexOf(":") + 1) }));
    if (blocks.length < blocksMax) return { blocks, through: reverse ? first : last };
    const { base } = blocks.at(-1) as Block;
    return { blocks, through: reverse ? Math.max(first, base) : Math.min(last, base + BLOCK_SEQS - 1) };
  }

  flush(): void {
    for (const channel of this.#changed?.values() ?? []) {
      const clocks: ChannelClocks = {
        clock: this.#log.frontier(channel.clock),
        trimmed: this.#log.frontier(channel.trimmed),
      };
      this.#stored.put(channel.key, JSON.stringify(clocks));
      channel.clock = clocks.clock;
    }
    this.#changed = undefined;
    this.#written.widePostings = 0;
  }

  close(): void {
    this.#stored.close();
    this.#written.forget(this.#keys.slot);
  }

  #change(name: string): Channel {
    this.#changed ??= new Map();
    let channel = this.#changed.get(name) ?? this.#written.get(this.#keys.slot, name);
    if (!channel) {
      channel = this.#load(name);
      this.#written.add(this.#keys.slot, name, channel);
    }
    this.#changed.set(name, channel);
    return channel;
  }

  #load(name: string): Channel {
    const key = keyName(name);
    const text = this.#stored.get(key);
    const { clock, trimmed } = text === undefined ? { clock: {}, trimmed: ZERO } : (JSON.parse(text) as ChannelClocks);
    return { key, clock, trimmed: isZero(trimmed) ? ZERO : trimmed };
  }

  #blockKey(key: string, branch: BranchId, seq: number): string {
    return this.#keys.channelBlock(key, branch, Math.floor(seq / BLOCK_SEQS));
  }
}
