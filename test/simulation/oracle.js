import {
  copyName,
  covers,
  decodeLeaves,
  decodeRow,
  FailoverLog,
  idOf,
  isZero,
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
  /** The uuids of all branches. */
  branches = new Set();
  /** Called with each trimmed clock that reaches a disk. */
  onTrimmed = () => {};
  #texts = new Map();
  /** By disk and key, the version of a database's record. */
  #versions = new WeakMap();
  /** Decoded states by their text, since the disks are polled far more often than they change. */
  #states = new Map();
  /** By node: all that it has ever had on disk. */
  #everHeld = new Map();

  observe(node, changes) {
    const states = [];
    for (const [key, value] of changes) {
      if (value === undefined) continue;
      if (key.startsWith(NODE_KEYS.copy)) states.push(value);
      else if (key.startsWith(NODE_KEYS.branch)) this.#sawBranch(JSON.parse(value));
      else if (key.startsWith(NODE_KEYS.database)) this.#sawDatabase(node, key, JSON.parse(value));
      else if (key[key.indexOf(".") + 1] === "e") {
        const [, slot, branch] = /^(\w+)\.e([0-9a-f]{16})/.exec(key) ?? [];
        if (branch) this.#sawEntry(branch, wholeEntry(node.disk, slot, branch, decodeRow(value).seq));
      }
    }
    for (const text of states) {
      const { applied, trimmed } = JSON.parse(text);
      this.#everHeld.set(node.name, join(this.#everHeld.get(node.name) ?? ZERO, this.log.unfold(applied)));
      if (!isZero(trimmed)) this.onTrimmed(this.log.unfold(trimmed));
    }
  }

  #sawBranch(branch) {
    this.log.add(branch);
    this.branches.add(branch.uuid);
  }

  /** A coordinator with a stale catalog must not take a node back with it. */
  #sawDatabase({ name, disk }, key, { uuid, version }) {
    const versions = this.#versions.get(disk) ?? new Map();
    if (version < versions.get(key) || disk.has(NODE_KEYS.dropped + uuid))
      throw new Violation("a node went back to an older record of a database", `${name} has version ${version}`);
    this.#versions.set(disk, versions.set(key, version));
  }

  #sawEntry(branch, text) {
    const row = decodeRow(text);
    const name = `${branch}:${row.seq}`;
    const known = this.#texts.get(name);
    if (known === text || row.isRemovalMarker) return;
    if (known !== undefined) throw new Violation("a position was used twice", name);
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
    for (const branch in clock) {
      let holders = 0;
      for (const held of this.#everHeld.values()) if (covers(held, branch, clock[branch])) holders++;
      if (holders < majorityOf(n)) return false;
    }
    return true;
  }

  /** A copy as its disk has it. */
  copyOn(node, db, range) {
    const stored = node.disk.get(NODE_KEYS.copy + copyName(db.uuid, range, false));
    if (stored === undefined) return undefined;
    if (!this.#states.has(stored)) {
      const state = JSON.parse(stored);
      for (const name of ["applied", "durable", "trimmed", "purged"]) state[name] = this.log.unfold(state[name]);
      this.#states.set(stored, state);
    }
    return this.#states.get(stored);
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
