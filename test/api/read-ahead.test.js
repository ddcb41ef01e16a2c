// A paging reader is served from rows that were read ahead. It must not be able to tell.
import { rangeOf } from "@shardfeed/core";
import { beforeAll, expect, test } from "vitest";
import { createDatabase, idsOf, makeIds, prefixOf } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";

let cluster;
beforeAll(async () => {
  cluster = await sharedCluster();
});

/** A database, and a reader that is five pages into it. */
async function partWay(name) {
  const db = await createDatabase(cluster.http, name);
  const ids = makeIds("doc", 1000);
  await db.load(ids);
  await db.untilReplicated();
  const rows = [];
  for (let pages = 0; pages < 5; pages++) {
    const page = await db.changes({ limit: 20, since: rows.at(-1)?.seq ?? 0 });
    rows.push(...page.results);
    expect(page.pending).toBe(1000 - rows.length);
  }
  return { db, ids, rows, since: rows.at(-1).seq };
}

test("pages count on exactly, whatever their size, and a token can be used twice", async () => {
  const { db, ids, rows, since } = await partWay("exact");
  const [once, again] = [await db.changes({ limit: 20, since }), await db.changes({ limit: 20, since })];
  expect(again).toEqual(once);
  rows.push(...(await db.pages({ limit: 7, since })).results);
  expect(rows.map(({ seq }) => prefixOf(seq))).toEqual(ids.map((_, index) => index + 1));
  expect(idsOf(rows)).toEqual(ids);
});

test("a page shows the writes made since the page before it, and not what they replaced", async () => {
  const { db, ids, since } = await partWay("written");
  await db.replace(ids, { again: true });
  const { results } = await db.pages({ limit: 20, since });
  expect(idsOf(results)).toEqual(ids);
  expect(results.every(({ changes }) => changes[0].rev.startsWith("2-"))).toBe(true);
});

test("a page has the options that it asks for, not those of the page before it", async () => {
  const { db, since } = await partWay("options");
  const { results } = await db.changes({ limit: 20, since, include_docs: true });
  expect(results.map(({ doc }) => doc._id)).toEqual(results.map(({ id }) => id));
});

test.each([3, 20, 101])(
  "pages of %i go on exactly across the batches that were fetched behind their back",
  async (limit) => {
    const db = await createDatabase(cluster.http, `long${limit}`);
    const ids = makeIds("doc", limit * 60);
    await db.load(ids);
    await db.replace(
      ids.filter((_, index) => index % 3 === 0),
      { again: true },
    );
    await db.untilReplicated();
    const { results: whole } = await db.changes();
    const { results } = await db.pages({ limit });
    expect(idsOf(results)).toEqual(idsOf(whole));
    expect(prefixOf(results.at(-1).seq)).toBe(prefixOf(whole.at(-1).seq));
    // A row's token is as good as a page's.
    const middle = Math.floor(results.length * 0.7);
    const rest = await db.changes({ since: results[middle].seq });
    expect(idsOf(rest.results)).toEqual(idsOf(results.slice(middle + 1)));
  },
);

test("pages of a database with many ranges count down exactly, and resume from any row", async () => {
  const db = await createDatabase(cluster.http, "many-ranges", { q: 16, n: 3 });
  const ids = makeIds("doc", 1500);
  await db.load(ids);
  await db.untilReplicated();
  const rows = [];
  while (rows.length < ids.length) {
    const page = await db.changes({ limit: 40, since: rows.at(-1)?.seq ?? 0 });
    expect(page.results).toHaveLength(Math.min(40, ids.length - rows.length));
    rows.push(...page.results);
    expect(page.pending).toBe(ids.length - rows.length);
  }
  expect(idsOf(rows)).toEqual(ids);
  expect(rows.map(({ seq }) => prefixOf(seq))).toEqual(ids.map((_, index) => index + 1));
  for (const at of [13, 777, 1490])
    expect(idsOf((await db.changes({ since: rows[at].seq })).results)).toEqual(idsOf(rows.slice(at + 1)));
});

test("a first sync of many ranges resumes from any row, in ranges that it has finished or not begun", async () => {
  const db = await createDatabase(cluster.http, "first-sync", { q: 16, n: 3 });
  const ids = makeIds("doc", 400);
  await db.load(ids);
  await db.untilReplicated();
  const { results: rows } = await db.changes();
  expect(rows[0].seq.length).toBeLessThan(rows.at(-1).seq.length / 2);
  const late = makeIds("late", 40);
  await db.load(late);
  for (let at = 0; at < rows.length; at += 19) {
    const { results } = await db.changes({ since: rows[at].seq });
    expect(idsOf([...rows.slice(0, at + 1), ...results])).toEqual([...ids, ...late].sort());
    expect(prefixOf(results.at(-1).seq)).toBe(440);
  }
});

test("a write to a range that the reader has finished comes before the feed's end", async () => {
  const db = await createDatabase(cluster.http, "finished-range", { q: 2, n: 3 });
  const [early, late] = makeIds("few", 50).filter((id) => rangeOf(id, 2) === 0);
  const others = makeIds("many", 400).filter((id) => rangeOf(id, 2) === 1);
  await db.load([early, ...others]);
  await db.untilReplicated();
  let since = 0;
  for (let pages = 0; pages < 4; pages++) since = (await db.changes({ limit: 10, since })).last_seq;
  await db.write([late]);
  expect(idsOf((await db.changes({ limit: 10, since })).results)).toContain(late);
});
