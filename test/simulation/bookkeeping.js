// Checks that the counts and indexes that a disk has for each copy agree with the copy's entries and documents. Commits
// are atomic, so they must agree at any moment.
import { covers, decodeRow } from "@shardfeed/core";
import { decodeRecord } from "../../packages/node/dist/copy/documents.js";
import { CopyKeys, NODE_KEYS } from "../../packages/node/dist/storage/keys.js";
import { Violation } from "./errors.js";
import { parseCopyState } from "./oracle.js";

/** @import { Clock, Position } from "@shardfeed/core" */
/** @import { StateRecord } from "../../packages/node/dist/copy/stored-state.js" */
/** @import { Context } from "./context.js" */
/** @import { NodeMachine } from "./machines.js" */

const BLOCK_SEQS = 2048;
const BRANCH_LENGTH = 16;

/**
 * @param {Context} run
 * @param {NodeMachine} node
 */
export function checkBookkeeping({ world, oracle }, { name, disk }) {
  /** By slot and letter, the rest of each key with its value. @type {Map<string, [string, string][]>} */
  const families = new Map();
  for (const [key, value] of disk) {
    const family = key.slice(0, key.indexOf(".") + 2);
    if (!families.has(family)) families.set(family, []);
    families.get(family)?.push([key.slice(family.length), value]);
  }
  for (const [key, text] of disk) {
    if (!key.startsWith(NODE_KEYS.copy)) continue;
    const state = parseCopyState(text);
    /** @param {string} letter */
    const under = (letter) => families.get(`${state.slot}.${letter}`) ?? [];
    for (const [what, detail] of findErrors(state, oracle.log.unfold(state.applied), disk, under))
      world.report(new Violation(`a disk's ${what}`, `${name} ${key}: ${detail}`));
  }
}

/**
 * @param {StateRecord} state
 * @param {Clock} applied
 * @param {NodeMachine["disk"]} disk
 * @param {(letter: string) => [name: string, value: string][]} under The copy's keys of one kind.
 * @returns {Generator<[what: string, detail: string]>}
 */
function* findErrors(state, applied, disk, under) {
  const keys = new CopyKeys(state.slot);
  const { sweepFirst, sweepNext } = state;
  const tasks = Array.from({ length: sweepNext - sweepFirst }, (_, index) => keys.sweepTask(sweepFirst + index));
  if (under("s").length !== tasks.length || !tasks.every((key) => disk.has(key)))
    yield ["sweep tasks are not those that its state names", `${under("s").length} for [${sweepFirst}, ${sweepNext})`];

  for (const [name, text] of under("e")) {
    if (!covers(applied, name.slice(0, BRANCH_LENGTH), decodeRow(text).seq)) yield ["entry is beyond `applied`", name];
  }

  const records = under("d").map(([, text]) => decodeRecord(text));
  const heads = records.flatMap((record) => record.heads.map((head) => keys.entry(...head)));
  const inBitmaps = under("h").flatMap(([name, bits]) => decodeBitmap(name, bits).map((head) => keys.entry(...head)));
  if (`${heads.sort()}` !== `${inBitmaps.sort()}` || !heads.every((key) => disk.has(key)))
    yield ["head bitmaps disagree with its documents", `${inBitmaps} for ${heads}`];

  const present = records.filter((record) => record.heads.length > 0);
  const live = present.filter(({ deleted }) => !deleted);
  /** @satisfies {Partial<StateRecord>} */
  const counts = {
    documents: live.length,
    deleted: present.length - live.length,
    bodyBytes: live.reduce((sum, { bytes }) => sum + bytes, 0),
    splits: under("m").length,
  };
  for (const name of /** @type {(keyof typeof counts)[]} */ (Object.keys(counts))) {
    const count = counts[name];
    if (state[name] !== count) yield ["counts are wrong", `${name} is ${state[name]}, not ${count}`];
  }
}

/**
 * @param {string} blockName
 * @param {string} base64
 */
function decodeBitmap(blockName, base64) {
  const branch = blockName.slice(0, BRANCH_LENGTH);
  const first = Number.parseInt(blockName.slice(BRANCH_LENGTH), 32) * BLOCK_SEQS;
  const bytes = Buffer.from(base64, "base64");
  /** @type {Position[]} */
  const positions = [];
  for (let at = 0; at < bytes.length; at++) {
    for (let bit = 0; bytes[at] >> bit; bit++)
      if ((bytes[at] >> bit) & 1) positions.push([branch, first + 8 * at + bit]);
  }
  return positions;
}
