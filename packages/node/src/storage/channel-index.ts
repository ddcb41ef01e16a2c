/**
 * A copy's index from each channel to the positions of its entries. A posting says that an entry is in a channel, or
 * that it removes its document from the channel. The postings of 1,024 consecutive seqs are stored as one block: the
 * first seq, a colon, and one character for each posting. So a dense channel needs few keys, and a sparse one no
 * padding. docs/measurements.md compares this layout with others.
 */
import { hash } from "node:crypto";
import {
  type BranchId,
  type Clock,
  encodeClock,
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
import { type Posting, PostingQueue } from "./posting-queue.js";
import { readPages } from "./store.js";
import type { Channel, WrittenChannels } from "./written-channels.js";

/** Frontiers of the channel's latest entries, and of its latest removals that have been trimmed. */
export interface ChannelClocks {
  readonly clock: Clock;
  readonly trimmed: Clock;
}

/** A channel's name as it appears in keys, and its trimmed clock. */
export type ChannelTrim = readonly [key: string, trimmed: Clock];

/** The postings of the seqs from `base` on, in any order, so the blocks of several channels can be concatenated. */
export interface Block {
  readonly base: number;
  readonly postings: string;
}

/** `through` is the seq up to which the blocks are complete. */
type Page = { readonly blocks: Block[]; readonly through: number };

interface Disk extends Pick<GroupCommit, "get" | "put" | "delete" | "store"> {
  hasRetiredChannels: boolean;
  /** Resolves once a commit has stored the copy's present state. */
  commitState(): Promise<void>;
}

export const BLOCK_SEQS = 1024;
/** The code of a block's first posting. It keeps postings clear of control characters. */
const FIRST_CODE = 0x20;
const NAME_LENGTH_MAX = 100;
/** Fewer blocks than this are looked up one by one, which is quicker than an iterator on the thread pool. */
const LOOKED_UP_BLOCKS = 12;
/** The stored index of a copy that is being filled may lack the entries of this many of a branch's last seqs. */
const DEFERRED_SEQS_MAX = 32 * BLOCK_SEQS;
/** This many queued postings take about as much memory as one channel. */
const POSTINGS_PER_CHANNEL = 20;
/** Queued postings do not count towards the size of a commit, so there must be few. */
const QUEUED_MAX = 256;
/** A copy that is being filled goes on to the end of a block after this many, so that it writes each block once. */
const LAZILY_QUEUED_MIN = 4000;

/** A channel's name as it appears in keys, where none may be long or be a prefix of another. */
export function keyName(channel: string): string {
  const quoted = JSON.stringify(channel);
  return quoted.length <= NAME_LENGTH_MAX ? quoted : hashedName(quoted);
}

function hashedName(quoted: string): string {
  return `#${hash("sha256", quoted, "base64url")}`;
}

function isHashed(key: string): boolean {
  return key.startsWith("#");
}

/** The JSON of `ChannelClocks`. Most writes need it, so it is spelled out, which is quicker than `JSON.stringify`. */
function encodeClocks(clock: Clock, trimmed: Clock): string {
  return `{"clock":${encodeClock(clock)},"trimmed":${encodeClock(trimmed)}}`;
}

function blockOf(seq: number): number {
  return Math.floor(seq / BLOCK_SEQS);
}

function encodePosting(seq: number, removal: boolean): string {
  return String.fromCharCode(FIRST_CODE + 2 * (seq % BLOCK_SEQS) + Number(removal));
}

function findPosting(block: string, seq: number, removal: boolean): number {
  return block.indexOf(encodePosting(seq, removal), block.indexOf(":") + 1);
}

export function forEachPosting({ base, postings }: Block, visit: (seq: number, removal: boolean) => void): void {
  for (let at = 0; at < postings.length; at++) {
    const code = postings.charCodeAt(at) - FIRST_CODE;
    visit(base + (code >> 1), (code & 1) === 1);
  }
}

export class ChannelIndex {
  /** Whatever reads postings or clocks indexes these first. */
  readonly #queue = new PostingQueue();
  #isLazy = false;
  /** The channels that have changed since their clocks were last put into a commit. */
  #changed: Map<string, Channel> | undefined;
  /** The lowest seq on each branch that has been added since then. It is stored with the copy's state. */
  unflushed: Record<BranchId, number> = {};
  /** Whether the store lacks postings of entries that are synced, because the last commit put them off. */
  isStoreBehind = false;
  /** For each search for empty channels that is under way, those that have not changed since it chose them. */
  readonly #candidates = new Set<Set<string>>();

  constructor(
    private readonly disk: Disk,
    private readonly keys: CopyKeys,
    private readonly log: FailoverLog,
    private readonly storedClocks: KeyFamily,
    private readonly written: WrittenChannels,
  ) {}

  clocks(name: string): ChannelClocks {
    this.#indexQueued();
    const { clock, trimmed } = this.#changed?.get(name) ?? this.written.get(this.keys.slot, name) ?? this.#load(name);
    return { clock: { ...clock }, trimmed };
  }

  has(channel: string, position: Position, removal: boolean): boolean {
    this.#indexQueued();
    const block = this.disk.get(this.#blockKey(keyName(channel), position)) ?? "";
    return findPosting(block, position[1], removal) >= 0;
  }

  add(name: string, position: Position, removal: boolean): void {
    const [branch, seq] = position;
    this.#keepFromRetiring(name);
    if (seq < (this.unflushed[branch] ?? Number.POSITIVE_INFINITY)) this.unflushed[branch] = seq;
    const { size, lastSeq } = this.#queue;
    const isDue = this.#isLazy ? size >= LAZILY_QUEUED_MIN && blockOf(seq) !== blockOf(lastSeq) : size >= QUEUED_MAX;
    if (isDue) this.#indexQueued();
    this.#queue.add(name, position, removal);
  }

  delete(channel: string, position: Position, removal: boolean): void {
    this.#indexQueued();
    const key = this.#blockKey(keyName(channel), position);
    const block = this.disk.get(key) ?? "";
    const at = findPosting(block, position[1], removal);
    if (at < 0) return;
    const isOnlyPosting = block.length === block.indexOf(":") + 2;
    if (isOnlyPosting) this.disk.delete(key);
    else this.disk.put(key, block.slice(0, at) + block.slice(at + 1));
  }

  /** Deletes a removal that some reader may not have seen, and records that in the channel's `trimmed` clock. */
  trim(name: string, [branch, seq]: Position): void {
    const channel = this.#change(name);
    this.delete(name, [branch, seq], true);
    channel.trimmed = join(channel.trimmed, { [branch]: seq });
  }

  /** Reads up to `blocksMax` blocks from one end of a synced stretch. */
  async read(channel: string, stretch: Stretch, blocksMax: number, reverse: boolean): Promise<Page> {
    // A reader can arrive between the end of a restore or a split and the commit that follows it.
    if (this.isStoreBehind) {
      this.flush();
      await this.disk.commitState();
    }
    const { first, last } = stretch;
    const key = keyName(channel);
    const count = blockOf(last) - blockOf(first) + 1;
    const texts =
      count < Math.min(blocksMax, LOOKED_UP_BLOCKS)
        ? this.#lookUpBlocks(key, stretch, count, reverse)
        : await this.#scanBlocks(key, stretch, blocksMax, reverse);
    const blocks = texts.map((text) => ({
      base: Number.parseInt(text, 10),
      postings: text.slice(text.indexOf(":") + 1),
    }));
    if (blocks.length < blocksMax) return { blocks, through: reverse ? first : last };
    const { base } = blocks.at(-1) as Block;
    return { blocks, through: reverse ? Math.max(first, base) : Math.min(last, base + BLOCK_SEQS - 1) };
  }

  /**
   * Finds the channels that have no postings left, and passes each to `found` at a moment when that is certainly so.
   * `synced` must wait for the changes made so far.
   */
  async findEmpty(synced: () => Promise<void>, found: (name: string) => void): Promise<void> {
    await synced();
    for await (const page of readPages(this.disk.store, this.keys.channel(""))) {
      const names = page.filter(([key, text]) => !isHashed(key) && !this.#hasLatestBlock(key, text));
      const unchanged = new Set(names.map(([key]) => JSON.parse(key) as string));
      this.#candidates.add(unchanged);
      try {
        await synced();
        for (const name of unchanged) {
          const range = this.keys.channelBlocks(keyName(name));
          const blocks = await this.disk.store.values({ ...range, limit: 1, bytesMax: 0 });
          if (blocks.length === 0 && unchanged.has(name)) found(name);
        }
      } finally {
        this.#candidates.delete(unchanged);
      }
    }
  }

  /** Erases the name of an empty channel. Its clocks move under the name's hash, as its readers still need them. */
  retire(name: string): void {
    const { key, clock, trimmed } = this.#load(name);
    this.disk.hasRetiredChannels = true;
    this.storedClocks.put(hashedName(key), encodeClocks(clock, trimmed));
    this.storedClocks.delete(key);
  }

  /**
   * Takes the place of `flush` while a restore or a split fills the copy, when every commit would write the same
   * blocks and clocks again. They stay in memory while `recoverChannels` could soon work them out after a crash.
   */
  flushLazily(applied: Clock): void {
    const isRecoverable = Object.entries(this.unflushed).every(
      ([branch, seq]) => (applied[branch] ?? Number.POSITIVE_INFINITY) - seq < DEFERRED_SEQS_MAX,
    );
    const held = (this.#changed?.size ?? 0) + this.#queue.channels + this.#queue.size / POSTINGS_PER_CHANNEL;
    if (held === 0 || !isRecoverable || !this.written.defer(this.keys.slot, held)) this.flush();
    this.#isLazy = true;
  }

  /** Yields the trimmed clocks that are on disk, a page at a time. */
  async *readTrims(): AsyncGenerator<ChannelTrim[]> {
    for await (const page of readPages(this.disk.store, this.keys.channel(""))) {
      const all = page.map(([key, text]): ChannelTrim => [key, (JSON.parse(text) as ChannelClocks).trimmed]);
      yield all.filter(([, trimmed]) => !isZero(trimmed));
    }
  }

  /** Takes in what `readTrims` has found in another copy. */
  addTrims(trims: readonly ChannelTrim[]): void {
    // A hashed key does not give its channel's name, so what is kept by name must not be used afterwards.
    this.flush();
    this.written.forget(this.keys.slot);
    for (const [key, added] of trims) {
      const { clock = ZERO, trimmed = ZERO } = this.#stored(key) ?? {};
      this.storedClocks.put(key, encodeClocks(clock, join(trimmed, added)));
    }
  }

  flush(): void {
    this.#indexQueued();
    for (const channel of this.#changed?.values() ?? []) {
      channel.clock = this.log.frontier(channel.clock);
      const trimmed = channel.trimmed === ZERO ? ZERO : this.log.frontier(channel.trimmed);
      this.storedClocks.put(channel.key, encodeClocks(channel.clock, trimmed));
    }
    this.#changed = undefined;
    this.unflushed = {};
    this.#isLazy = false;
    this.written.onFlushed(this.keys.slot);
  }

  close(): void {
    this.storedClocks.close();
    this.written.forget(this.keys.slot);
  }

  /** `count` is the number of blocks that the stretch touches. */
  #lookUpBlocks(key: string, { branch, first, last }: Stretch, count: number, reverse: boolean): string[] {
    const lookUp = (_: unknown, index: number): string | undefined =>
      this.disk.get(this.#blockKey(key, [branch, reverse ? last - index * BLOCK_SEQS : first + index * BLOCK_SEQS]));
    return Array.from({ length: count }, lookUp).filter((text) => text !== undefined);
  }

  #scanBlocks(key: string, { branch, first, last }: Stretch, blocksMax: number, reverse: boolean): Promise<string[]> {
    const [gte, lt] = [this.#blockKey(key, [branch, first]), this.#blockKey(key, [branch, last + BLOCK_SEQS])];
    // The second limit exceeds the stretch's blocks, because a read that reaches its limit costs an extra check.
    const limit = Math.min(blocksMax, Math.ceil((last - first) / BLOCK_SEQS) + 2);
    return this.disk.store.values({ gte, lt, reverse, limit, bytesMax: 2 ** 30 });
  }

  #indexQueued(): void {
    if (this.#queue.size > 0) this.#queue.drain((name, postings) => this.#index(this.#change(name), postings));
  }

  /** Postings that follow each other in one block share its look-up and its write. */
  #index(channel: Channel, postings: readonly Posting[]): void {
    let block: { readonly branch: BranchId; readonly base: number; readonly key: string; text: string } | undefined;
    for (const { position, removal } of postings) {
      const [branch, seq] = position;
      const base = seq - (seq % BLOCK_SEQS);
      const latest = channel.clock[branch];
      if (block?.base !== base || block.branch !== branch) {
        if (block) this.disk.put(block.key, block.text);
        const key = this.#blockKey(channel.key, position);
        // In a sparse channel most entries begin a new block. The channel's clock shows that without a look-up.
        const isNew = latest === undefined ? isZero(channel.clock) : latest < base;
        block = { branch, base, key, text: (isNew ? undefined : this.disk.get(key)) ?? `${base}:` };
      }
      if (findPosting(block.text, seq, removal) < 0) block.text += encodePosting(seq, removal);
      // After a loss an old entry may be stored again. It must not put back a branch that the frontier already implies.
      if (latest !== undefined || !this.log.covers(channel.clock, branch, seq))
        channel.clock[branch] = Math.max(latest ?? 0, seq);
    }
    if (block) this.disk.put(block.key, block.text);
  }

  #keepFromRetiring(name: string): void {
    if (this.#candidates.size > 0) for (const unchanged of this.#candidates) unchanged.delete(name);
  }

  #change(name: string): Channel {
    this.#changed ??= new Map();
    this.#keepFromRetiring(name);
    let channel = this.#changed.get(name) ?? this.written.get(this.keys.slot, name);
    if (!channel) {
      channel = this.#load(name);
      this.written.add(this.keys.slot, name, channel);
    }
    this.#changed.set(name, channel);
    return channel;
  }

  #load(name: string): Channel {
    const key = keyName(name);
    const named = this.#stored(key);
    const retired = this.disk.hasRetiredChannels && !isHashed(key) ? this.#stored(hashedName(key)) : undefined;
    const { clock, trimmed: own } = named ?? retired ?? { clock: {}, trimmed: ZERO };
    // If release 0.1.0 has brought a retired channel back into use, the record under its name lacks the earlier trims.
    const trimmed = retired ? this.log.join(own, retired.trimmed) : own;
    return { key, clock, trimmed: isZero(trimmed) ? ZERO : trimmed };
  }

  #stored(key: string): ChannelClocks | undefined {
    const text = this.storedClocks.get(key);
    return text === undefined ? undefined : (JSON.parse(text) as ChannelClocks);
  }

  /** A look-up that shows most channels to be in use, and is far cheaper than a read of their blocks. */
  #hasLatestBlock(key: string, storedClocks: string): boolean {
    const { clock } = JSON.parse(storedClocks) as ChannelClocks;
    return Object.entries(clock).some((latest) => this.disk.get(this.#blockKey(key, latest)) !== undefined);
  }

  #blockKey(key: string, [branch, seq]: Position): string {
    return this.keys.channelBlock(key, branch, blockOf(seq));
  }
}
