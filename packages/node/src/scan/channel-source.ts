import { type BranchId, type Clock, nextTurn, type Stretch } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import { BLOCK_SEQS, type Block, forEachPosting } from "../storage/channel-index.js";
import type { Budget, Stored } from "../storage/entry-log.js";
import type { Source } from "./scan.js";

/** What the channels have in part of a branch. A batch needs few of its blocks, so they are decoded only when read. */
interface Window {
  /** In the order of reading. */
  readonly blocks: readonly Block[];
  readonly first: number;
  readonly last: number;
}

/** What one batch reads of the index, over all its channels. `pending` counts no further. */
const BLOCKS_MAX = 512;
const BLOCKS_MIN = 4;
/** About a millisecond of look-ups. */
const CHANNELS_PER_TURN = 100;

function overlapOf(window: Window, stretch: Stretch): [first: number, last: number] {
  return [Math.max(window.first, stretch.first), Math.min(window.last, stretch.last)];
}

/** The entries of some channels, for one batch of a scan. Its cost follows the channels, not the database. */
export class ChannelSource implements Source {
  readonly sparse = true;
  readonly #copy: Copy;
  readonly #channels: readonly string[];
  /** For each channel, a clock that covers all of its entries. They are looked up when first needed. */
  #reaches: readonly Clock[] | undefined;
  readonly #reverse: boolean;
  readonly #windows = new Map<BranchId, Window>();

  /** Make it after the horizon has been taken. */
  constructor(copy: Copy, channels: readonly string[], reverse: boolean) {
    this.#copy = copy;
    this.#channels = channels;
    this.#reverse = reverse;
  }

  async read(stretch: Stretch, budget: Budget): Promise<{ entries: Stored[]; through: number }> {
    const window = await this.#window(stretch);
    const entries: Stored[] = [];
    let bytes = 0;
    let through: number | undefined;
    for (const seq of this.#seqsOf(window, stretch)) {
      if (through !== undefined && (entries.length >= budget.entries || bytes >= budget.bytes))
        return { entries, through };
      const entry = this.#copy.entries.get([stretch.branch, seq]);
      if (entry) entries.push(entry);
      bytes += entry?.text.length ?? 0;
      through = seq;
    }
    return { entries, through: this.#reverse ? window.first : window.last };
  }

  async count(from: Clock, horizon: Clock): Promise<number> {
    const { entries, state } = this.#copy;
    const counted = new Uint8Array(BLOCK_SEQS);
    let rows = 0;
    for (const stretch of this.#copy.log.stretches(from, horizon)) {
      const window = await this.#window(stretch);
      const [first, last] = overlapOf(window, stretch);
      // The sweeper takes the marks of replaced entries away.
      const swept = state.sweepFirst === state.sweepNext;
      for (const block of window.blocks) {
        counted.fill(0);
        forEachPosting(block, (seq, removal) => {
          if (seq < first || seq > last || counted[seq - block.base]) return;
          if (!removal && !swept && !entries.heads.has(stretch.branch, seq)) return;
          counted[seq - block.base] = 1;
          rows++;
        });
      }
    }
    return rows;
  }

  *#seqsOf(window: Window, stretch: Stretch): Generator<number> {
    const [first, last] = overlapOf(window, stretch);
    for (const block of window.blocks) {
      if (block.base > last || block.base + BLOCK_SEQS <= first) continue;
      const seqs = new Set<number>();
      forEachPosting(block, (seq) => {
        if (seq >= first && seq <= last) seqs.add(seq);
      });
      yield* [...seqs].sort(this.#order);
    }
  }

  readonly #order = (a: number, b: number): number => (this.#reverse ? b - a : a - b);

  async #inTurns<T>(channels: readonly string[], lookUp: (channel: string) => T | Promise<T>): Promise<T[]> {
    const found: T[] = [];
    for (let from = 0; from < channels.length; from += CHANNELS_PER_TURN) {
      if (from > 0) await nextTurn(this.#copy.env);
      this.#copy.checkOpen();
      found.push(...(await Promise.all(channels.slice(from, from + CHANNELS_PER_TURN).map(lookUp))));
    }
    return found;
  }

  async #window(stretch: Stretch): Promise<Window> {
    const { branch, first, last } = stretch;
    const reverse = this.#reverse;
    const loaded = this.#windows.get(branch);
    if (loaded && (reverse ? loaded.first <= last : loaded.last >= first)) return loaded;

    const { log, channels: index } = this.#copy;
    this.#reaches ??= await this.#inTurns(this.#channels, (channel) => index.clocks(channel).clock);
    const channels = this.#channels.filter((_, at) => log.covers(this.#reaches?.[at] as Clock, branch, first));
    const blocksMax = Math.max(BLOCKS_MIN, Math.floor(BLOCKS_MAX / channels.length));
    const found = await this.#inTurns(channels, (channel) => index.read(channel, stretch, blocksMax, reverse));
    const ends = found.map(({ through }) => through);
    const bounds = reverse ? { first: Math.max(first, ...ends), last } : { first, last: Math.min(last, ...ends) };
    const joined = new Map<number, string>();
    for (const { base, marks } of found.flatMap(({ blocks }) => blocks))
      joined.set(base, (joined.get(base) ?? "") + marks);
    const blocks = [...joined].map(([base, marks]) => ({ base, marks })).sort((a, b) => this.#order(a.base, b.base));
    const window = { ...bounds, blocks };
    this.#windows.set(branch, window);
    return window;
  }
}
