// Listings and reads by id over a scripted cluster, with so little room that answers are discarded and fetched again.
import { LIMITS, rangeOf } from "@shardfeed/core";
import { expect, test } from "vitest";
import { EntryReader } from "../dist/documents/entry-reader.js";
import { listDocuments } from "../dist/documents/listing.js";
import { ReadBudget } from "../dist/routing/read-budget.js";
import { ReadQueue } from "../dist/routing/read-queue.js";
import { env } from "./env.js";

const MIB = 1024 * 1024;
const db = { q: 8, placement: Array.from({ length: 8 }, () => ["a"]) };
const ids = Array.from({ length: 48 }, (_, index) => `doc${1000 + index}`);
const PADDINGS = [100, 40_000, 6 * MIB].map((length) => "x".repeat(length));
const textOf = (id) => id + PADDINGS[Number(id.slice(3)) % 3];

/** A node that takes no notice of `sizeMax`, as those of 0.1.0 do not. */
function answer(range, method, { ids: asked, from, includeDocs }) {
  if (method === "read") return { entries: asked.slice(0, 3).map(textOf) };
  const isAfter = (id) => !from || id > from.id || (from.inclusive && id === from.id);
  const page = ids.filter((id) => rangeOf(id, db.q) === range && isAfter(id)).slice(0, 3);
  return { ids: page, revs: page, docs: includeDocs ? page.map(textOf) : [], next: page.at(-1), total: 6, before: 0 };
}

async function* listed(reads, router, account) {
  const { pages } = await listDocuments(reads, router, account, db, {
    skip: 0,
    limit: 1000,
    descending: false,
    includeDocs: true,
  });
  for await (const page of pages) yield* page.map(({ doc }) => doc);
}

test.each([
  ["listings", listed],
  ["reads by id", (reads, router, account) => new EntryReader(reads, router, account, db, ids).read()],
])("%s that compete for room all end, whole and in order", async (_, documents) => {
  const budget = new ReadBudget(env);
  const router = {
    acrossSplits: (_, task) => task(db),
    send: ({ range }, attempt) => attempt({ peer: "a", call: async (...call) => answer(range, ...call) }, {}),
  };
  const reads = new ReadQueue(router, env, () => false);
  let peak = 0;
  const read = async () => {
    const account = budget.open("db", { headersSent: () => true, cut() {} });
    const lengths = [];
    for await (const text of documents(reads, router, account)) {
      lengths.push(text.length);
      peak = Math.max(peak, budget.bytes);
      await new Promise(setImmediate);
    }
    account.close();
    return lengths;
  };
  const expected = ids.map((id) => textOf(id).length);
  for (const lengths of await Promise.all(Array.from({ length: 12 }, read))) expect(lengths).toEqual(expected);
  expect(peak).toBeGreaterThan(LIMITS.readBytesMax / 4);
  expect(peak).toBeLessThan(LIMITS.readBytesMax);
  expect(budget.bytes).toBe(0);
});
