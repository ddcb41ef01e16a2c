// The truth that the checks compare with. The oracle watches the disks, and so knows every entry that has ever reached
// one. The product never sees it.
import {
  copyName,
  covers,
  decodeLeaves,
  decodeRow,
  everyQ,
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
import { required, Violation } from "./errors.js";

/** @import { Branch, Clock, DatabaseRecord, Leaf, Position, RangeProgress, Row } from "@shardfeed/core" */
/** @import { StateRecord } from "../../packages/node/dist/copy/stored-state.js" */
/** @import { Changes } from "../../packages/node/dist/storage/store.js" */
/** @import { NodeMachine } from "./machines.js" */

/** @typedef {{ position: Position, leaves: Leaf[], revs: string, row: Row, sentAt?: number }} Entry */
/** @typedef {NodeMachine["disk"]} Disk */

/**
 * The members of a body that the checks read. Every edit has a different `n`.
 * @type {(body: string) => { n: number }}
 */
export const parseBody = JSON.parse;

/** @type {(text: string) => StateRecord} */
export const parseCopyState = JSON.parse;

/** @param {readonly { rev: string }[]} leaves */
export const revsOf = (leaves) => leaves.map(({ rev }) => rev).join();

export class Oracle {
  /** Branch uuids are random, so one log serves all ranges. */
  log = new FailoverLog();
  /** By document id. @type {Map<string, Entry[]>} */
  entries = new Map();
  /** By the id of each lease, the id and the epoch of its consumer. @type {Map<string, string>} */
  leases = new Map();
  /** All that has been trimmed on any disk, unfolded. */
  trimmed = ZERO;
  /** Called with each trimmed clock that reaches a disk. @type {(trimmed: Clock) => void} */
  onTrimmed = () => {};
  /** By the uuid of each branch, the key of a copy that has it. @type {Map<string, string>} */
  #branchKeys = new Map();
  /** The text of each entry, by its position. @type {Map<string, string>} */
  #texts = new Map();
  /** By disk and key, each database's record. @type {WeakMap<Disk, Map<string, DatabaseRecord>>} */
  #records = new WeakMap();
  /** By uuid, the `q` that each database began with, which its copies' names leave out. @type {Map<string, number>} */
  #firstQs = new Map();
  /**
   * A cache by stored text, since the disks are polled far more often than they change.
   * @type {Map<string, StateRecord>}
   */
  #states = new Map();
  /** By node, all the positions that it has ever had on disk. @type {Map<string, Clock>} */
  #everHeld = new Map();

  /**
   * @param {NodeMachine} node
   * @param {Changes} changes
   */
  observe(node, changes) {
    /** @type {[key: string, text: string][]} */
    const states = [];
    /** @type {[slot: string, id: string][]} */
    const stored = [];
    for (const [key, value] of changes) {
      if (typeof value !== "string") continue;
      if (key.startsWith(NODE_KEYS.copy)) states.push([key, value]);
      else if (key.startsWith(NODE_KEYS.branch)) this.#sawBranch(node, key, JSON.parse(value));
      else if (key.startsWith(NODE_KEYS.database)) this.#sawDatabase(node, key, JSON.parse(value));
      else if (key[key.indexOf(".") + 1] === "e") {
        const [, slot, branch] = /^(\w+)\.e([0-9a-f]{16})/.exec(key) ?? [];
        if (!branch) continue;
        const row = decodeRow(value);
        this.#sawEntry(branch, wholeEntry(node.disk, slot, branch, row.seq));
        stored.push([slot, idOf(row)]);
      }
    }
    for (const [key, text] of states) {
      const { slot, applied, trimmed } = parseCopyState(text);
      const { range, q } = this.parseCopyKey(key);
      const stray = stored.find(([into, id]) => into === slot && rangeOf(id, q) !== range);
      if (stray) throw new Violation("an entry is stored in the wrong range", `${stray[1]} in ${key} on ${node.name}`);
      this.#everHeld.set(node.name, join(this.#everHeld.get(node.name) ?? ZERO, this.log.unfold(applied)));
      if (isZero(trimmed)) continue;
      const unfolded = this.log.unfold(trimmed);
      this.trimmed = join(this.trimmed, unfolded);
      this.onTrimmed(unfolded);
    }
  }

  /**
   * @param {NodeMachine} node
   * @param {string} key
   * @param {Branch} branch
   */
  #sawBranch({ disk }, key, branch) {
    this.log.add(branch);
    if (this.#branchKeys.has(branch.uuid)) return;
    const slot = key.slice(NODE_KEYS.branch.length, key.lastIndexOf("."));
    const copy = [...disk].find(
      ([name, text]) => name.startsWith(NODE_KEYS.copy) && parseCopyState(text).slot === slot,
    );
    this.#branchKeys.set(branch.uuid, required(copy)[0]);
  }

  /** @param {string} key The key of a copy's state. */
  parseCopyKey(key) {
    const [uuid, name] = key.slice(NODE_KEYS.copy.length).split("/");
    const [range, q = required(this.#firstQs.get(uuid))] = name.split("of").map(Number);
    return { uuid, range, q };
  }

  /**
   * A branch of a copy that was deleted before its first commit is of no database.
   * @param {string} branch
   * @param {DatabaseRecord} db
   */
  isBranchOf(branch, db) {
    return this.#branchKeys.has(branch) && this.rangeOfBranch(branch).uuid === db.uuid;
  }

  /**
   * The range that opened a branch.
   * @param {string} uuid
   */
  rangeOfBranch(uuid) {
    return this.parseCopyKey(required(this.#branchKeys.get(uuid)));
  }

  /**
   * How many branches the database's ranges have opened.
   * @param {DatabaseRecord} db
   */
  branchesOf({ uuid }) {
    return [...this.#branchKeys.values()].filter((key) => key.includes(uuid)).length;
  }

  /**
   * Checks that a coordinator with a stale catalog never makes a node go back to an older record.
   * @param {NodeMachine} node
   * @param {string} key
   * @param {DatabaseRecord} record
   */
  #sawDatabase({ name, disk }, key, record) {
    const { uuid, version, q } = record;
    const records = this.#records.get(disk) ?? /** @type {Map<string, DatabaseRecord>} */ (new Map());
    const before = records.get(key) ?? record;
    if (q < before.q || (q === before.q && version < before.version) || disk.has(NODE_KEYS.dropped + uuid))
      throw new Violation("a node went back to an older record of a database", `${name} has version ${version}`);
    this.#records.set(disk, records.set(key, record));
    this.#firstQs.set(uuid, everyQ(record)[0]);
  }

  /**
   * @param {string} branch
   * @param {string} text
   */
  #sawEntry(branch, text) {
    const row = decodeRow(text);
    const name = `${branch}:${row.seq}`;
    const known = this.#texts.get(name);
    if (known === text || row.isRemovalMarker) return;
    if (known !== undefined) throw new Violation("a position was used twice", name);
    this.#texts.set(name, text);
    const leaves = decodeLeaves(text, row);
    /** @type {Entry} */
    const entry = { position: [branch, row.seq], leaves, revs: revsOf(leaves), row };
    this.entries.set(idOf(row), [...(this.entries.get(idOf(row)) ?? []), entry]);
    // Only the documents of consumers' progress have a slash in their ids.
    const [, consumerId] = idOf(row).split("/");
    for (const { body } of consumerId ? leaves : []) {
      const { lease, epoch } = /** @type {Partial<RangeProgress>} */ (JSON.parse(body));
      if (lease) this.leases.set(lease.id, `${consumerId}/${epoch}`);
    }
  }

  /**
   * The entries that a feed row with these revisions could have come from.
   * @param {string} id
   * @param {string} revs
   */
  entriesWithRevs(id, revs) {
    return (this.entries.get(id) ?? []).filter((entry) => entry.revs === revs);
  }

  /**
   * Whether each position has been on a majority of the disks, at one time or another.
   * @param {Clock} clock
   * @param {number} n
   * @param {readonly string[]} [ignored] Nodes that do not count.
   */
  wasOnMajority(clock, n, ignored = []) {
    for (const branch in clock) {
      let holders = 0;
      for (const [name, held] of this.#everHeld)
        if (!ignored.includes(name) && covers(held, branch, clock[branch])) holders++;
      if (holders < majorityOf(n)) return false;
    }
    return true;
  }

  /**
   * The state of a copy as it is on disk, with its clocks unfolded.
   * @param {NodeMachine} node
   * @param {DatabaseRecord} db
   * @param {number} range
   */
  copyOn(node, db, range) {
    const stored = node.disk.get(NODE_KEYS.copy + copyName(db, range, false));
    if (stored === undefined) return undefined;
    if (!this.#states.has(stored)) {
      const state = parseCopyState(stored);
      for (const name of /** @type {const} */ (["applied", "durable", "trimmed", "purged"]))
        state[name] = this.log.unfold(state[name]);
      this.#states.set(stored, state);
    }
    return this.#states.get(stored);
  }

  /**
   * The states of all the copies on one disk that may hold a document: its range's, and those of earlier `q`.
   * @param {NodeMachine} node
   * @param {DatabaseRecord} db
   * @param {string} id
   */
  copiesFor(node, db, id) {
    return everyQ(db).flatMap((q, splits, qs) => {
      const asItWas = { ...db, q, settings: { ...db.settings, earlierQs: qs.slice(0, splits) } };
      return this.copyOn(node, asItWas, rangeOf(id, q)) ?? [];
    });
  }

  /**
   * The leaves of all a document's heads on one disk.
   * @param {NodeMachine} node
   * @param {DatabaseRecord} db
   * @param {string} id
   */
  leavesOn(node, db, id) {
    const { slot } = required(this.copyOn(node, db, rangeOf(id, db.q)));
    const record = node.disk.get(new CopyKeys(slot).document(id));
    const heads = record === undefined ? [] : decodeRecord(record).heads;
    return mergeTrees(heads.map(([branch, seq]) => decodeLeaves(wholeEntry(node.disk, slot, branch, seq))));
  }
}

/**
 * Joins the two keys that a large entry is stored under.
 * @param {Disk} disk
 * @param {string} slot
 * @param {string} branch
 * @param {number} seq
 */
function wholeEntry(disk, slot, branch, seq) {
  const keys = new CopyKeys(slot);
  return required(disk.get(keys.entry(branch, seq))) + (disk.get(keys.entryRest(branch, seq)) ?? "");
}
