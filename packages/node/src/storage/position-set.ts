/** A stored set of positions, kept as bitmaps that load on first use. It counts a stretch without reading entries. */
import type { BranchId } from "@shardfeed/core";
import type { GroupCommit } from "./group-commit.js";

export const BLOCK_SEQS = 2048;

interface Block {
  readonly key: string;
  readonly bits: Buffer;
  count: number;
}

const BITS_SET_IN_BYTE = Array.from({ length: 256 }, (_, byte) => byte.toString(2).replaceAll("0", "").length);

/** How many of the first `length` bits are set. */
function countBits(bits: Buffer, length: number): number {
  let count = BITS_SET_IN_BYTE[(bits[length >> 3] ?? 0) & ((1 << (length & 7)) - 1)] as number;
  for (let i = 0; i < length >> 3; i++) count += BITS_SET_IN_BYTE[bits[i] as number] as number;
  return count;
}

export class PositionSet {
  readonly #blocks = new Map<BranchId, Map<number, Block>>();
  #dirty: Set<Block> | undefined;

  constructor(
    private readonly disk: Pick<GroupCommit, "get" | "put" | "delete">,
    private readonly blockKey: (branch: BranchId, block: number) => string,
  ) {}

  has(branch: BranchId, seq: number): boolean {
    const bit = seq % BLOCK_SEQS;
    return ((this.#block(branch, seq).bits[bit >> 3] as number) & (1 << (bit & 7))) !== 0;
  }

  set(branch: BranchId, seq: number, member: boolean): void {
    if (this.has(branch, seq) === member) return;
    const block = this.#block(branch, seq);
    const bit = seq % BLOCK_SEQS;
    block.bits[bit >> 3] = (block.bits[bit >> 3] as number) ^ (1 << (bit & 7));
    block.count += member ? 1 : -1;
    this.#dirty ??= new Set();
    this.#dirty.add(block);
  }

  /** Counts the members from `first` to `last`, both included. */
  count(branch: BranchId, first: number, last: number): number {
    if (last < first) return 0;
    let count = -countBits(this.#block(branch, first).bits, first % BLOCK_SEQS);
    const lastBlock = last - (last % BLOCK_SEQS);
    for (let seq = first; seq < lastBlock; seq += BLOCK_SEQS - (seq % BLOCK_SEQS))
      count += this.#block(branch, seq).count;
    return count + countBits(this.#block(branch, last).bits, (last % BLOCK_SEQS) + 1);
  }

  flush(): void {
    for (const { key, bits, count } of this.#dirty ?? []) {
      if (count === 0) this.disk.delete(key);
      else this.disk.put(key, bits.toString("base64"));
    }
    this.#dirty = undefined;
  }

  #block(branch: BranchId, seq: number): Block {
    const index = Math.floor(seq / BLOCK_SEQS);
    const loaded = this.#blocks.get(branch)?.get(index);
    if (loaded) return loaded;
    const key = this.blockKey(branch, index);
    const bits = Buffer.alloc(BLOCK_SEQS / 8);
    bits.write(this.disk.get(key) ?? "", "base64");
    const block = { key, bits, count: countBits(bits, BLOCK_SEQS) };
    this.#blocks.set(branch, (this.#blocks.get(branch) ?? new Map<number, Block>()).set(index, block));
    return block;
  }
}
