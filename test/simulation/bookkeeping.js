// Checks that what a disk says about each copy agrees with the copy's keys. Commits are atomic, so it always must.
import { covers, decodeRow } from "@shardfeed/core";
import { decodeRecord } from "../../packages/node/dist/copy/documents.js";
import { CopyKeys, NODE_KEYS } from "../../packages/node/dist/storage/keys.js";
import { Violation } from "./world.js";

const BLOCK_SEQS = 2048;
const BRANCH_LENGTH = 16;

export function checkBookkeeping({ world, oracle }, { name, disk }) {
  const families = new Map();
  for (const [key, value] of disk) {
    const family = key.slice(0, key.indexOf(".") + 2);
    if (!families.has(family)) families.set(family, []);
    families.get(family).push([key.slice(family.length), value]);
  }
  for (const [key, text] of disk) {
    if (!key.startsWith(NODE_KEYS.copy)) continue;
    const state = JSON.parse(text);
    const under = (letter) => families.get(`${state.slot}.${letter}`) ?? [];
    for (const [what, detail] of flawsOf(state, oracle.log.unfold(state.applied), disk, under))
      world.report(new Violation(`a disk's ${what}`, `${name} ${key}: ${detail}`));
  }
}

function* flawsOf(state, applied, disk, under) {
  const keys = new CopyKeys(state.slot);
  const { sweepFirst, sweepNext } = state;
  const orders = Array.from({ length: sweepNext - sweepFirst }, (_, index) => keys.sweep(sweepFirst + index));
  if (under("s").length !== orders.length || !orders.every((key) => disk.has(key)))
    yield ["sweep orders are not those that its state names", `${under("s").length} for [${sweepFirst}, ${sweepNext})`];

  for (const [name, text] of under("e")) {
    if (!covers(applied, name.slice(0, BRANCH_LENGTH), decodeRow(text).seq)) yield ["entry is beyond `applied`", name];
  }

  const records = under("d").map(([, text]) => decodeRecord(text));
  const heads = records.flatMap((record) => record.heads.map((head) => keys.entry(...head)));
  const marked = under("h").flatMap(([name, bits]) => positionsIn(name, bits).map((head) => keys.entry(...head)));
  if (`${heads.sort()}` !== `${marked.sort()}` || !heads.every((key) => disk.has(key)))
    yield ["head bitmaps disagree with its documents", `${marked} for ${heads}`];

  const present = records.filter((record) => record.heads.length > 0);
  const live = present.filter(({ deleted }) => !deleted);
  const counts = {
    documents: live.length,
    deleted: present.length - live.length,
    bodyBytes: live.reduce((sum, { bytes }) => sum + bytes, 0),
    splits: under("m").length,
  };
  for (const [name, count] of Object.entries(counts)) {
    if (state[name] !== count) yield ["counts are wrong", `${name} is ${state[name]}, not ${count}`];
  }
}

function positionsIn(blockName, base64) {
  const branch = blockName.slice(0, BRANCH_LENGTH);
  const first = Number.parseInt(blockName.slice(BRANCH_LENGTH), 32) * BLOCK_SEQS;
  const bytes = Buffer.from(base64, "base64");
  const positions = [];
  for (let at = 0; at < bytes.length; at++) {
    for (let bit = 0; bytes[at] >> bit; bit++)
      if ((bytes[at] >> bit) & 1) positions.push([branch, first + 8 * at + bit]);
  }
  return positions;
}
