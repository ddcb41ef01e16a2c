// Feeds over scripted ranges, on a clock that the test moves, to see what they ask of the nodes and keep in tokens.
import { BEGINNING, DEFAULT_SETTINGS, parseSince, tokenIdentity } from "@shardfeed/core";
import { expect, test } from "vitest";
import { Feeds } from "../dist/feed/feeds.js";
import { PLAIN_FEED } from "../dist/feed/plain-feed.js";
import { ReadQueue } from "../dist/routing/read-queue.js";
import { env as realEnv } from "./env.js";

const BRANCH = "0123456789abcdef";
const WRITES = 300;

function database(name, q, settings) {
  const placement = Array.from({ length: q }, () => ["a"]);
  return { name, uuid: name.repeat(32), q, nodes: ["a"], placement, settings: { ...DEFAULT_SETTINGS, ...settings } };
}

/** Every range has had `WRITES` writes. A scan passes at most `reach` of them, and gives those that it `shows`. */
function scan({ db, range }, { from, limit }, { shows = () => true, reach = WRITES }) {
  const placeAt = (seq) => {
    const end = seq < WRITES ? { [BRANCH]: WRITES } : {};
    return { ...BEGINNING, clock: seq > 0 ? { [BRANCH]: seq } : {}, end, start: end };
  };
  const before = from.clock?.[BRANCH] ?? 0;
  const seqs = [];
  let passed = before;
  while (seqs.length < limit && passed < Math.min(WRITES, before + reach)) if (shows(++passed)) seqs.push(passed);
  const runs = seqs.length > 0 ? [{ branch: BRANCH, seqs, place: placeAt(seqs[0]), passed: seqs[0] }] : [];
  const rows = seqs.map((seq) => `"id":"${db.name} ${range} ${seq}"}\n`).join("");
  const pending = WRITES - passed;
  return { from: placeAt(before), passedBefore: before, runs, rows, reached: placeAt(passed), passed, pending };
}

function arrange(databases, script = {}) {
  const world = { now: 1000, scans: 0 };
  const env = { ...realEnv, now: () => world.now };
  const call = async (_, { copy, ...params }) => {
    world.scans++;
    return scan(copy, params, script);
  };
  const connection = { peer: "a", open: true, call };
  const router = {
    send: (target, attempt) => attempt(connection, { copy: target }),
    changedAt: () => 0,
    indexOf: () => 0,
    latest: (db) => db,
    acrossSplits: (db, task) => task(db),
  };
  const catalog = { databases: new Map(databases.map((db) => [db.name, db])), onDatabase() {} };
  const feeds = new Feeds(router, new ReadQueue(router, env, () => false), catalog, env);
  const open = (db, since, options) =>
    feeds.open(db, { ...PLAIN_FEED, since: parseSince(since), limit: 100, live: false, ...options });
  const page = async (db, since, options) => {
    const feed = await open(db, since, options);
    const rows = [];
    while (await feed.read((_, row) => rows.push(JSON.parse(row))));
    feed.close();
    await new Promise(setImmediate);
    return { feed, rows, ids: rows.map(({ id }) => id), since: feed.lastSeq(), pending: feed.pending() };
  };
  /** Reads all pages, each `gapMs` after the one before. */
  const readAll = async (db, gapMs, options) => {
    const pages = [];
    while (pages.at(-1)?.pending !== 0) {
      pages.push(await page(db, pages.at(-1)?.since ?? "0", options));
      world.now += gapMs;
    }
    const tokens = pages.map(({ since }) => since);
    return { ids: pages.flatMap(({ ids }) => ids), tokens, passed: parseSince(pages.at(-1).since).passed };
  };
  return { world, open, page, readAll };
}

test("a quick reader of 64 ranges scans each about three times: to begin, for the rest, and to end", async () => {
  const db = database("a", 64);
  const { world, readAll } = arrange([db]);
  const { ids, passed } = await readAll(db, 1);
  expect([ids.length, new Set(ids).size, passed]).toEqual([64 * WRITES, 64 * WRITES, 64 * WRITES]);
  expect(world.scans).toBeLessThan(3.25 * 64);
});

test("nothing is prefetched for a reader that comes back too late to use it", async () => {
  const db = database("a", 64);
  const { world, page } = arrange([db]);
  let since = "0";
  for (let pages = 0; pages < 5; pages++) {
    ({ since } = await page(db, since));
    world.now += 600;
  }
  expect(world.scans).toBe(5 * 64);
});

test.each([
  [2, 1],
  [2, 200],
  [16, 1],
  [16, 200],
])("with %i ranges and %i ms between pages, N counts each write once though scans come back empty", async (q, gap) => {
  const db = database("a", q);
  const { readAll } = arrange([db], { shows: (seq) => seq % 50 < 12, reach: 10 });
  const { ids, passed } = await readAll(db, gap, { limit: 8 });
  expect([ids.length, new Set(ids).size, passed]).toEqual([q * 72, q * 72, q * WRITES]);
});

test("a restored database is not given the rows that were read ahead in its origin", async () => {
  const origin = database("a", 2);
  const restored = database("b", 2, { origin: { identities: [tokenIdentity(origin.uuid)] } });
  const { page } = arrange([origin, restored]);
  const { since } = await page(origin, (await page(origin, "0")).since);
  const { ids } = await page(restored, since);
  expect(ids).toContain("b 0 101");
  expect(ids.filter((id) => !id.startsWith("b "))).toEqual([]);
});

test("a page of some ranges gets no rows, and counts none as pending, of those that were read before", async () => {
  const db = database("a", 2);
  const { page } = arrange([db]);
  const { since } = await page(db, (await page(db, "0")).since);
  const { ids, pending } = await page(db, since, { ranges: [1] });
  expect([ids.filter((id) => id.startsWith("a 1 ")).length, pending]).toEqual([100, 100]);
});

test("a page's trailer stays as it was when another reader goes on from its token", async () => {
  const db = database("a", 2);
  const { world, page } = arrange([db]);
  const second = await page(db, (await page(db, "0")).since);
  const { scans } = world;
  await page(db, second.since);
  expect(world.scans).toBe(scans);
  expect([second.feed.lastSeq(), second.feed.pending()]).toEqual([second.since, second.pending]);
});

test("a first sync of 64 ranges has few of them under way in any token, and resumes from each", async () => {
  const db = database("a", 64);
  const { page } = arrange([db]);
  const { rows, ids } = await page(db, "0", { limit: Infinity });
  expect(new Set(ids).size).toBe(64 * WRITES);
  for (const at of [0, 299, 300, 9999, 19_000]) {
    const underWay = parseSince(rows[at].seq).ranges.filter(({ place }) => place.end[BRANCH]);
    expect(underWay.length).toBeLessThanOrEqual(4);
    const rest = await page(db, rows[at].seq, { limit: Infinity, seqInterval: 1000 });
    expect(rest.ids.toSorted()).toEqual(ids.slice(at + 1).toSorted());
  }
});

test.each([1, 600])("a first sync in pages %i ms apart has few ranges under way, and always one", async (gap) => {
  const db = database("a", 64);
  const { tokens } = await arrange([db]).readAll(db, gap);
  const underWay = (token) => parseSince(token).ranges.filter(({ place }) => place.end[BRANCH]).length;
  expect(Math.max(...tokens.map(underWay))).toBeLessThanOrEqual(12);
  expect(tokens.filter((token) => underWay(token) === 0)).toEqual([tokens.at(-1)]);
});

test.each([
  ["`active_only`", { activeOnly: true }],
  ["a backfill", { change: { held: [] } }],
])("with %s, even the first token has a `start` and an `end` for every range", async (_, options) => {
  const db = database("a", 64);
  const { rows } = await arrange([db]).page(db, "0", { limit: 10, ...options });
  const bounds = parseSince(rows[0].seq).ranges.map(({ place }) => [place.start[BRANCH], place.end[BRANCH]]);
  expect(bounds).toEqual(Array(64).fill([WRITES, WRITES]));
});

test.each([
  [900, 64],
  [1100, 128],
])("a first sync that takes %i ms scans 64 ranges %i times, so that none ends up far behind", async (ms, scans) => {
  const db = database("a", 64);
  const { world, open } = arrange([db]);
  const feed = await open(db, "0", { limit: Infinity });
  world.now += ms;
  while (await feed.read(() => {}));
  expect([world.scans, feed.pending()]).toEqual([scans, 0]);
});
