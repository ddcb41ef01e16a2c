/** Gives a scan the entries of some channels, from their index. Its cost follows the channels, not the database. */
import { type BranchId, type Clock, type Stretch, yieldToEventLoop } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import { BLOCK_SEQS, type Block, forEachPosting } from "../storage/channel-index.js";
import type { Budget, StoredEntry } from "../storage/entry-log.js";
import type { Source } from "./scan.js";

/** The channels' postings in part of a branch. A batch needs few of the blocks, so each is decoded only when read. */
interface Window {
  /** In the order of reading. */
  readonly blocks: readonly Block[];
  readonly first: number;
  readonly last: number;
}

/** How much of the index one batch reads, over all its channels. A feed's `pending` counts no further than this. */
const BLOCKS_MAX = 512;
const BLOCKS_MIN = 4;
/** About a millisecond of look-ups, after which the event loop gets a turn. */
const CHANNELS_PER_TURN = 100;

function overlapOf(window: Window, stretch: Stretch): [first: number, last: number] {
  return [Math.max(window.first, stretch.first), Math.min(window.last, stretch.last)];
}

/** Serves one batch. Make it after the horizon has been chosen, so that it sees every posting within that. */
export class ChannelSource implements Source {
  readonly sparse = true;
  /** For each channel, a clock that covers all of its entries. They are looked up when first needed. */
  #clocks: readonly Clock[] | undefined;
  readonly #windows = new Map<BranchId, Window>();

  constructor(
    private readonly copy: Pick<Copy, "replica" | "entries" | "channels" | "sweeps">,
    private readonly names: readonly string[],
    private readonly reverse: boolean,
  ) {}

  async read(stretch: Stretch, budget: Budget): Promise<{ entries: StoredEntry[]; through: number }> {
    const window = await this.#window(stretch);
    const entries: StoredEntry[] = [];
    let bytes = 0;
    let through: number | undefined;
    for (const seq of this.#seqsOf(window, stretch)) {
      if (through !== undefined && (entries.length >= budget.entries || bytes >= budget.bytes))
        return { entries, through };
      const entry = this.copy.entries.get([stretch.branch, seq]);
      if (entry) entries.push(entry);
      bytes += entry?.text.length ?? 0;
      through = seq;
    }
    return { entries, through: this.reverse ? window.first : window.last };
  }

  async count(from: Clock, horizon: Clock): Promise<number> {
    const { replica, entries, sweeps } = this.copy;
    const counted = new Uint8Array(BLOCK_SEQS);
    let rows = 0;
    for (const stretch of replica.log.stretches(from, horizon)) {
      const window = await this.#window(stretch);
      const [first, last] = overlapOf(window, stretch);
      // When nothing awaits a sweep, every posting is a head's, and the bitmap need not be asked.
      const swept = sweeps.isEmpty;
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
      yield* [...seqs].sort(this.#compare);
    }
  }

  readonly #compare = (a: number, b: number): number => (this.reverse ? b - a : a - b);

  async #mapYielding<T>(channels: readonly string[], lookUp: (channel: string) => T | Promise<T>): Promise<T[]> {
    const found: T[] = [];
    for (let from = 0; from < channels.length; from += CHANNELS_PER_TURN) {
      if (from > 0) await yieldToEventLoop(this.copy.replica.env);
      found.push(...(await Promise.all(channels.slice(from, from + CHANNELS_PER_TURN).map(lookUp))));
    }
    return found;
  }

  async #window(stretch: Stretch): Promise<Window> {
    const { branch, first, last } = stretch;
    const { reverse } = this;
    const loaded = this.#windows.get(branch);
    if (loaded && (reverse ? loaded.first <= last : loaded.last >= first)) return loaded;

    const { replica, channels: index } = this.copy;
    this.#clocks ??= await this.#mapYielding(this.names, (channel) => index.clocks(channel).clock);
    const channels = this.names.filter((_, at) => replica.log.covers(this.#clocks?.[at] as Clock, branch, first));
    const blocksMax = Math.max(BLOCKS_MIN, Math.floor(BLOCKS_MAX / channels.length));
    const found = await this.#mapYielding(channels, (channel) => index.read(channel, stretch, blocksMax, reverse));
    const ends = found.map(({ through }) => through);
    const bounds = reverse ? { first: Math.max(first, ...ends), last } : { first, last: Math.min(last, ...ends) };
    const joined = new Map<number, string>();
    for (const { base, postings } of found.flatMap(({ blocks }) => blocks))
      joined.set(base, (joined.get(base) ?? "") + postings);
    const blocks = [...joined]
      .map(([base, postings]) => ({ base, postings }))
      .sort((a, b) => this.#compare(a.base, b.base));
    const window = { ...bounds, blocks };
    this.#windows.set(branch, window);
    return window;
  }
}
