// The growth items for revision trees: what a write costs as a document's history lengthens, and its leaves multiply.
import { hash } from "node:crypto";
import { wrong } from "./checks.js";
import { bodyOf } from "./documents.js";
import { inParallel } from "./http.js";
import { median, Stopwatch } from "./measure.js";
import { show } from "./report.js";

const ROUNDS = 3;
const LEAVES_AT_ONCE = 100;

const hashOf = (...parts) => hash("md5", parts.join());

/** Stores revisions as a replicator does. */
async function replicate({ server, path }, docs) {
  const failed = await server.ask("POST", `${path}/_bulk_docs`, { body: { new_edits: false, docs }, status: 201 });
  if (failed.length > 0) wrong("A revision was not stored", failed[0]);
}

/** `prepare(size)` gives a function that makes one write. The sizes take turns, after a round to warm up. */
async function compareWrites(server, plan, { sizes, unit, count, prepare }) {
  const costs = sizes.map(() => []);
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [index, size] of sizes.entries()) {
      const write = await prepare(size);
      await server.settle(plan.settleMs);
      const { time, cpu } = new Stopwatch(server);
      const [, ms] = await time(async () => {
        const began = performance.now();
        await inParallel({ count, width: 1 }, write);
        const took = performance.now() - began;
        // Sweeps and compactions are part of the cost.
        await server.settle(plan.settleMs);
        return took;
      });
      if (round > 0) costs[index].push({ ms: ms / count, cpuMs: ((cpu.coordinator + cpu.nodes) * 1000) / count });
    }
  }
  const column = (rounds) => ({
    "a write, ms": median(rounds.map(({ ms }) => ms)),
    "its CPU, ms": median(rounds.map(({ cpuMs }) => cpuMs)),
  });
  return Object.fromEntries(sizes.map((size, index) => [`${show(size)} ${unit}`, column(costs[index])]));
}

/** Each write is a PUT of another document, which has that many revisions. */
export function histories(server, plan) {
  const count = plan.count(400);
  const prepare = async (revisions) => {
    const db = await server.createDatabase();
    const ids = (number) => Array.from({ length: revisions }, (_, age) => hashOf(number, age));
    const revOf = (number) => `${revisions}-${hashOf(number, 0)}`;
    const docs = Array.from({ length: count }, (_, number) => ({
      _id: `doc${number}`,
      _rev: revOf(number),
      _revisions: { start: revisions, ids: ids(number) },
      ...bodyOf(number, 1),
    }));
    await replicate(db, docs);
    return async (number) => {
      const body = { _rev: revOf(number), ...bodyOf(number, 2) };
      const { rev } = await server.ask("PUT", `${db.path}/doc${number}`, { body, status: 201 });
      if (!rev.startsWith(`${revisions + 1}-`)) wrong("An update did not get the next revision", rev);
    };
  };
  return compareWrites(server, plan, { sizes: [1, 1000], unit: "revisions", count, prepare });
}

/** Each write adds one more conflicting revision to a document that has about that many. */
function compareConflicts(server, plan, bodyOfLeaf) {
  const [documents, count] = [plan.count(10), plan.count(200)];
  const leaf = (document, number) => ({ _id: `doc${document}`, _rev: `1-${hashOf(number)}`, ...bodyOfLeaf(number) });
  const prepare = async (leaves) => {
    const db = await server.createDatabase();
    for (let document = 0; document < documents; document++) {
      const docs = Array.from({ length: leaves }, (_, number) => leaf(document, number));
      for (let at = 0; at < leaves; at += LEAVES_AT_ONCE) await replicate(db, docs.slice(at, at + LEAVES_AT_ONCE));
    }
    return (number) => replicate(db, [leaf(number % documents, leaves + number)]);
  };
  return compareWrites(server, plan, { sizes: [100, 900], unit: "leaves", count, prepare });
}

export const conflicts = (server, plan) => compareConflicts(server, plan, (number) => bodyOf(number, 1));

/** Tiny bodies show what the number of leaves costs, apart from the bytes that they hold. */
export const tinyConflicts = (server, plan) => compareConflicts(server, plan, (number) => ({ number }));
