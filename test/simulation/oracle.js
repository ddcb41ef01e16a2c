import {
  copyName,
  decodeLeaves,
  decodeRow,
  FailoverLog,
  idOf,
  includes,
  join,
  majorityOf,
  mergeTrees,
  rangeOf,
  ZERO,
} from "@shardfeed/core";
import { decodeRecord } from "../../packages/node/dist/copy/documents.js";
import { CopyKeys, NODE_KEYS } from "../../packages/node/dist/storage/keys.js";
import { Violation } from "./world.js";

export const revsOf = (leaves) => leaves.map(({ rev }) => rev).join();

/** Knows every entry that ever reached any disk, by watching the disks. The product never sees it. */
export class Oracle {
  /** Branch uuids are random, so one log serves all ranges. */
  log = new FailoverLog();
  /** By document id: `{ position, leaves, row }`. */
  entries = new Map();
  #texts = new Map();
  /** By node: all that it has ever had on disk. */
  #everHeld = new Map();

  observe(node, changes) {
    for (const [key, value] of changes) {
      if (value !== undefined && key.startsWith(NODE_KEYS.branch)) this.log.add(JSON.parse(value));
    }
    for (const [key, value] of changes) {
      if (value === undefined) continue;
      if (key.startsWith(NODE_KEYS.copy)) {
        const held = this.log.unfold(JSON.parse(value).applied);
        this.#everHeld.set(node.name, join(this.#everHeld.get(node.name) ?? ZERO, held));
      }
      const [, slot, branch] = /^(\w+)\.e([0-9a-f]{16})/.exec(key) ?? [];
      if (branch) this.#sawEntry(branch, wholeEntry(node.disk, slot, branch, decodeRow(value).seq));
    }
  }

  #sawEntry(branch, text) {
    const row = decodeRow(text);
    if (row.extras.stub) return;
    const name = `${branch}:${row.seq}`;
    const known = this.#texts.get(name);
    if (known !== undefined && known !== text) throw new Violation("a position was used twice", name);
    if (known !== undefined) return;
    this.#texts.set(name, text);
    const leaves = decodeLeaves(text, row);
    const entry = { position: [branch, row.seq], leaves, revs: revsOf(leaves), row };
    this.entries.set(idOf(row), [...(this.entries.get(idOf(row)) ?? []), entry]);
  }

  /** The entries that a feed row with these leaves could stand for. */
  entriesLike(id, revs) {
    return (this.entries.get(id) ?? []).filter((entry) => entry.revs === revs);
  }

  /** Whether each position has been on a majority of the disks, at one time or another. */
  wasOnMajority(clock, n) {
    return Object.entries(clock).every(
      ([branch, seq]) =>
        [...this.#everHeld.values()].filter((held) => includes(held, { [branch]: seq })).length >= majorityOf(n),
    );
  }

  /** A copy as its disk has it. */
  copyOn(node, db, range) {
    const stored = node.disk.get(NODE_KEYS.copy + copyName(db.uuid, range, false));
    if (stored === undefined) return undefined;
    const state = JSON.parse(stored);
    const unfolded = ["applied", "durable", "trimmed", "purged"].map((name) => [name, this.log.unfold(state[name])]);
    return { ...state, ...Object.fromEntries(unfolded) };
  }

  /** A document's merged heads, as one disk has them. */
  leavesOn(node, db, id) {
    const { slot } = this.copyOn(node, db, rangeOf(id, db.q));
    const record = node.disk.get(new CopyKeys(slot).document(id));
    const heads = record === undefined ? [] : decodeRecord(record).heads;
    return mergeTrees(heads.map(([branch, seq]) => decodeLeaves(wholeEntry(node.disk, slot, branch, seq))));
  }
}

function wholeEntry(disk, slot, branch, seq) {
  const keys = new CopyKeys(slot);
  return disk.get(keys.entry(branch, seq)) + (disk.get(keys.beside(branch, seq)) ?? "");
}
