import type { BranchId, Clock } from "@shardfeed/core";
import type { Budget, Stored, Stretch } from "../storage/entry-log.js";
import type { Copy } from "./copy.js";
import { type Source, stretches } from "./scan.js";

/** The seqs that the channels have in part of a branch, in the order of reading. */
interface Window {
  readonly seqs: readonly number[];
  /** Of those, the ones that are a removal from some channel. */
  readonly removals: ReadonlySet<number>;
  readonly first: number;
  readonly last: number;
}

/** What one batch reads of the index, over all its channels. `pending` counts no further. */
const BLOCKS_MAX = 512;
const BLOCKS_MIN = 4;

/** The entries of some channels, for one batch of a scan. Its cost follows the channels, not the database. */
export class ChannelSource implements Source {
  readonly sparse = true;
  readonly #copy: Copy;
  /** By channel, a clock that covers all of its entries. */
  readonly #reaches: ReadonlyMap<string, Clock>;
  readonly #reverse: boolean;
  readonly #windows = new Map<BranchId, Window>();

  /** Make it after the horizon has been taken. */
  constructor(copy: Copy, channels: readonly string[], reverse: boolean) {
    this.#copy = copy;
    this.#reaches = new Map(channels.map((channel) => [channel, copy.log.unfold(copy.channels.clocks(channel).clock)]));
    this.#reverse = reverse;
  }

  async read(stretch: Stretch, budget: Budget): Promise<{ entries: Stored[]; through: number }> {
    const window = await this.#window(stretch);
    const seqs = window.seqs.filter((seq) => seq >= stretch.first && seq <= stretch.last);
    const entries: Stored[] = [];
    let bytes = 0;
    for (const [index, seq] of seqs.entries()) {
      const entry = this.#copy.entries.get([stretch.branch, seq]);
      if (entry) entries.push(entry);
      bytes += entry?.text.length ?? 0;
      if (index < seqs.length - 1 && (entries.length >= budget.entries || bytes >= budget.bytes))
        return { entries, through: seq };
    }
    return { entries, through: this.#reverse ? window.first : window.last };
  }

  async count(from: Clock, horizon: Clock): Promise<number> {
    const { heads } = this.#copy.entries;
    let rows = 0;
    for (const stretch of stretches(this.#copy, from, horizon)) {
      const { branch, first, last } = stretch;
      const window = await this.#window(stretch);
      const ahead = window.seqs.filter((seq) => seq >= first && seq <= last);
      rows += ahead.filter((seq) => window.removals.has(seq) || heads.has(branch, seq)).length;
    }
    return rows;
  }

  async #window(stretch: Stretch): Promise<Window> {
    const { branch, first, last } = stretch;
    const reverse = this.#reverse;
    const loaded = this.#windows.get(branch);
    if (loaded && (reverse ? loaded.first <= last : loaded.last >= first)) return loaded;

    const channels = [...this.#reaches].filter(([, reach]) => (reach[branch] ?? 0) >= first);
    const blocksMax = Math.max(BLOCKS_MIN, Math.floor(BLOCKS_MAX / channels.length));
    const found = await Promise.all(
      channels.map(([channel]) => this.#copy.channels.read(channel, stretch, blocksMax, reverse)),
    );
    const ends = found.map(({ through }) => through);
    const bounds = reverse ? { first: Math.max(first, ...ends), last } : { first, last: Math.min(last, ...ends) };
    const marks = found.flatMap(({ marks }) => marks).filter(({ seq }) => seq >= bounds.first && seq <= bounds.last);
    const seqs = [...new Set(marks.map(({ seq }) => seq))].sort((a, b) => (reverse ? b - a : a - b));
    const window = { ...bounds, seqs, removals: new Set(marks.filter(({ removal }) => removal).map(({ seq }) => seq)) };
    this.#windows.set(branch, window);
    return window;
  }
}
