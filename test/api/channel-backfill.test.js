// Feeds whose channels change: joining and leaving teams, and `backfill=true`.
import { LIMITS } from "@shardfeed/core";
import { beforeAll, expect, test } from "vitest";
import { createDatabase, idsOf, makeIds, prefixOf } from "../support/database.js";
import { listen } from "../support/live.js";
import { reshard } from "../support/reshard.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { CHANNEL_SECURITY, createTeamDatabase, setRoles } from "../support/teams.js";

const [RED, BLUE, GREEN, BOTH] = ["r", "b", "g", "x"].map((prefix) => makeIds(prefix, 6));

let http;
let count = 0;
beforeAll(async () => {
  ({ http } = await sharedCluster());
});

async function fill(db, prefix = "role:") {
  await db.replace(RED, { channels: `${prefix}red` });
  await db.replace(BLUE, { channels: `${prefix}blue` });
  await db.replace(GREEN, { channels: `${prefix}green` });
  await db.replace(BOTH, { channels: [`${prefix}red`, `${prefix}blue`] });
  return db;
}

const teams = async () => fill(await createTeamDatabase(http, `teams${count++}`));
const sorted = (...lists) => lists.flat().sort();
const revoked = (rows) => idsOf(rows.filter((row) => row.revoked));
const given = (rows) => idsOf(rows.filter((row) => !row.revoked && !row.removed));

test("joining brings the team's old documents and nothing else, from any row's token", async () => {
  const db = await teams();
  const ann = await setRoles(db, "ann", ["red"]);
  const before = await ann.changes();
  expect(idsOf(before.results)).toEqual(sorted(RED, BOTH));
  await db.remove([BLUE[0]]);
  const { last_seq: since } = await ann.changes({ since: before.last_seq });
  await setRoles(db, "ann", ["red", "blue"]);
  const { results, last_seq } = await ann.changes({ since });
  expect(idsOf(results)).toEqual(BLUE.slice(1));
  for (const [at, { seq }] of results.entries()) {
    expect(idsOf((await ann.pages({ since: seq, limit: 2 })).results)).toEqual(idsOf(results.slice(at + 1)));
    expect(prefixOf(seq)).toBeGreaterThanOrEqual(prefixOf(since));
  }
  expect((await ann.changes({ since: last_seq })).results).toEqual([]);
  expect(last_seq).toMatch(/^\d+-[\w-]{1,190}$/);
});

test("leaving is told to a reader that asks, also of documents that have changed since", async () => {
  const db = await teams();
  const ann = await setRoles(db, "ann", ["red", "blue"]);
  const { last_seq: since } = await ann.changes();
  await setRoles(db, "ann", ["red"]);
  await db.replace([BLUE[0], "newer"], { channels: "role:blue", secret: "hush" });
  await db.remove([BLUE[1]]);
  expect((await ann.changes({ since })).results).toEqual([]);
  const { results, last_seq } = await ann.changes({ since, revocations: true, include_docs: true });
  expect([idsOf(results), revoked(results)]).toEqual([BLUE, BLUE]);
  expect(JSON.stringify(results)).not.toContain("hush");
  expect((await ann.changes({ since: results.at(-1).seq, revocations: true })).results).toEqual([]);
  // Only `last_seq` is sure to be past the revocations, since a range without rows may end after the last row.
  await db.replace([BLUE[0]], { channels: "role:blue" });
  expect((await ann.changes({ since: last_seq, revocations: true })).results).toEqual([]);
});

test("a reader ends with exactly its channels, however often they change in the middle, and across a split", async () => {
  const db = await teams();
  const held = new Set();
  let since = 0;
  const take = (rows) => {
    for (const { id, revoked } of rows) {
      expect([id, held.has(id)]).toEqual([id, !!revoked]);
      held[revoked ? "delete" : "add"](id);
    }
  };
  const steps = [["red"], ["red", "blue"], ["green"], ["blue", "green"], ["red"], ["green", "blue"]];
  let ann;
  for (const [step, roles] of steps.entries()) {
    ann = await setRoles(db, "ann", roles);
    if (step === 3) await reshard(db, { q: 8 });
    const { results } = await ann.changes({ since, revocations: true, limit: step === 0 ? 100 : 4 });
    take(results);
    since = results.at(-1).seq;
  }
  take((await ann.pages({ since, revocations: true, limit: 3 })).results);
  expect([...held].sort()).toEqual(sorted(BLUE, GREEN, BOTH));
});

test("an open feed follows its user into a team and out of it", async () => {
  const db = await teams();
  const ann = await setRoles(db, "ann", ["red"]);
  const feed = await listen(ann.http, `${db.path}/_changes`, { feed: "continuous", revocations: true });
  await feed.untilRows(12);
  await setRoles(db, "ann", ["red", "green"]);
  expect(given((await feed.untilRows(18)).slice(12))).toEqual(GREEN);
  await setRoles(db, "ann", ["green"]);
  await db.write([{ _id: "unseen", channels: "role:red" }]);
  expect(revoked((await feed.untilRows(30)).slice(18))).toEqual(sorted(RED, BOTH));
  await db.write([{ _id: "last", channels: "role:green" }]);
  expect(idsOf((await feed.untilRows(31)).slice(30))).toEqual(["last"]);
});

test("a member who comes back without having asked for revocations gets the deletions of the meantime", async () => {
  const db = await teams();
  const ann = await setRoles(db, "ann", ["green"]);
  const first = await ann.changes();
  await setRoles(db, "ann", []);
  await db.remove([GREEN[0]]);
  const away = await ann.changes({ since: first.last_seq });
  await setRoles(db, "ann", ["green"]);
  const { results } = await ann.changes({ since: away.last_seq });
  expect(results.filter(({ deleted }) => deleted).map(({ id }) => id)).toEqual([GREEN[0]]);
});

test("a trim gives 410 to a backfill only if it took a deletion that the reader needs", async () => {
  const db = await teams();
  const ann = await setRoles(db, "ann", ["green"]);
  const { last_seq: since } = await ann.changes();
  await db.remove([BLUE[0]]);
  await db.trim();
  await setRoles(db, "ann", ["green", "blue"]);
  expect(idsOf((await ann.pages({ since, limit: 2 })).results)).toEqual(sorted(BLUE.slice(1), BOTH));
  await db.remove([GREEN[0]]);
  await db.trim();
  expect((await ann.http.get(`${db.path}/_changes`, { since })).status).toBe(410);
});

test("an open feed ends when channel_access is turned on, and a member who becomes an admin gets the rest", async () => {
  const db = await teams();
  const ann = await setRoles(db, "ann", ["red"]);
  const { last_seq: since } = await ann.changes();
  await http.put(`${db.path}/_security`, { ...CHANNEL_SECURITY, channel_access: false });
  expect(idsOf((await ann.pages({ since, limit: 5 })).results)).toEqual(sorted(BLUE, GREEN));
  const feed = await listen(ann.http, `${db.path}/_changes`, { feed: "continuous", since: "now" });
  await http.put(`${db.path}/_security`, CHANNEL_SECURITY);
  expect(await feed.ending()).toMatchObject({ last_seq: expect.any(String) });
});

test("another member's token, and one whose set is gone, are rolled back and told", async () => {
  const db = await teams();
  const [ann, bob] = [await setRoles(db, "ann", ["red"]), await setRoles(db, "bob", ["green"])];
  const { last_seq: since } = await ann.changes();
  const resume = async (as) => (await as.http.get(`${db.path}/_changes`, { since, revocations: true })).body;
  const stolen = await resume(bob);
  expect([idsOf(stolen.results), Object.values(stolen.rollback)]).toEqual([GREEN, [0, 0, 0, 0]]);
  for (const { id } of (await http.read(`${db.path}/_local_docs`)).rows)
    await http.delete(`${db.path}/${encodeURIComponent(id)}`);
  await setRoles(db, "ann", ["green"]);
  const gone = await resume(ann);
  expect([idsOf(gone.results), Object.values(gone.rollback)]).toEqual([GREEN, [0, 0, 0, 0]]);
});

test("a token stays short with 1,000 channels", async () => {
  const db = await teams();
  const ann = await setRoles(db, "ann", [...makeIds("team", 1000), "green"]);
  const { results, last_seq } = await ann.changes();
  expect([idsOf(results), last_seq.length < 200]).toEqual([GREEN, true]);
});

test("backfill=true lets any reader widen its feed, and other tokens stay as they are", async () => {
  const db = await fill(await createDatabase(http, "open"), "");
  const plain = await db.changes({ channels: "red" });
  const { last_seq: since } = await db.changes({ channels: "red", backfill: true });
  expect(since.startsWith(plain.last_seq) && since !== plain.last_seq).toBe(true);
  expect(idsOf((await db.changes({ since, channels: "red,blue", backfill: true })).results)).toEqual(BLUE);
  expect(idsOf((await db.changes({ since, channels: "*", backfill: true })).results)).toEqual(sorted(BLUE, GREEN));
  expect(revoked((await db.changes({ since, channels: "blue", revocations: true })).results)).toEqual(RED);
  expect(await db.changes({ since, channels: "red,blue" })).toMatchObject({ results: [], last_seq: plain.last_seq });
  expect((await http.get("/open/_changes", { since: since.slice(0, -4) })).status).toBe(400);
});

test("a user's stored sets are bounded", async () => {
  const db = await createDatabase(http, "bounded", { q: 1, n: 1 });
  await db.changes({ channels: "first", backfill: true });
  const listed = async () => (await http.read("/bounded/_local_docs", { include_docs: true })).rows;
  const [{ doc }] = await listed();
  // Writing older sets straight in is much quicker than a request for each.
  const older = makeIds(doc._id.slice(0, -8), LIMITS.channelSetsPerUserMax);
  await db.write(older.map((_id) => ({ _id, owner: doc.owner, names: [], used_at: 1 })));
  await db.changes({ channels: "second", backfill: true });
  const kept = await listed();
  expect(kept.length).toBeLessThan(LIMITS.channelSetsPerUserMax);
  expect(kept.flatMap((row) => row.doc.names).sort()).toEqual(["first", "second"]);
});
