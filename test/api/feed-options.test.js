// The options for consumers of a feed, on real processes.
import { beforeAll, expect, test } from "vitest";
import { until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds, prefixOf } from "../support/database.js";
import { listen } from "../support/live.js";
import { sharedCluster } from "../support/shared-cluster.js";

let cluster;
let http;
beforeAll(async () => {
  cluster = await sharedCluster();
  http = cluster.http;
});

test.each([{}, { channels: "a" }])(
  "active_only with %j skips old deletions, and gets later ones on any page",
  async (query) => {
    const db = await createDatabase(http, `active${Object.keys(query)}`);
    await db.replace([...makeIds("live", 30), ...makeIds("old", 30), "left"], { channels: "a" });
    await db.remove(makeIds("old", 30));
    await db.replace(["left"], {});
    const first = await db.changes({ ...query, active_only: true, limit: 5 });
    await db.remove([first.results[0].id]);
    const rest = await db.pages({ ...query, active_only: true, limit: 5, since: first.last_seq });
    const rows = [...first.results, ...rest.results];
    expect(idsOf(rows.filter(({ deleted }) => deleted))).toEqual([first.results[0].id]);
    expect(idsOf(rows.filter(({ deleted }) => !deleted))).toEqual([
      ...(query.channels ? [] : ["left"]),
      ...makeIds("live", 30),
    ]);
  },
);

test.each([{ channels: "quiet" }, { filter: "_design" }])("heartbeat_seq keeps a feed with %j fresh", async (query) => {
  const db = await createDatabase(http, `beats${Object.keys(query)}`);
  const listener = await listen(http, `${db.path}/_changes`, {
    ...query,
    feed: "continuous",
    heartbeat: 20,
    heartbeat_seq: true,
  });
  await db.write(makeIds("doc", 20));
  const beat = await until(() => listener.rows.find(({ seq }) => prefixOf(seq) === 20));
  expect(beat).toEqual({ seq: expect.any(String), id: null, changes: [] });
  expect(listener.beats).toBe(0);
  expect((await db.changes({ since: beat.seq })).results).toEqual([]);
});

test("heartbeat_seq leaves a longpoll well formed, and gives events an id", async () => {
  const db = await createDatabase(http, "kinds");
  const follow = (feed) => listen(http, `${db.path}/_changes`, { feed, heartbeat: 20, heartbeat_seq: true });
  const [longpoll, events] = [await follow("longpoll"), await follow("eventsource")];
  await until(() => longpoll.text.includes('"id":null') && events.events.length > 0);
  await db.write(["doc"]);
  expect((await longpoll.ending()).results.map(({ id }) => id).filter(Boolean)).toEqual(["doc"]);
  expect(JSON.parse(events.events[0].data)).toEqual({ seq: events.events[0].id, id: null, changes: [] });
});

test("snapshots marks each consistent point, and none in the middle of a backlog", async () => {
  const db = await createDatabase(http, "snapshots", { q: 2, n: 3 });
  await db.load(makeIds("doc", 4500));
  await db.replace(["doc1"], { n: 2 });
  const listener = await listen(http, `${db.path}/_changes`, { feed: "continuous", snapshots: true });
  const mark = (await listener.untilRows(4501))[4500];
  expect(mark).toEqual({ seq: expect.any(String), id: null, changes: [], snapshot: true });
  expect(listener.rows.filter(({ snapshot }) => snapshot)).toHaveLength(1);
  expect((await db.decode(mark.seq)).consistent).toBe(true);
  await db.write(["later"]);
  expect((await listener.untilRows(4503)).slice(4501)).toMatchObject([{ id: "later" }, { snapshot: true }]);
  expect((await http.get(`${db.path}/_changes`, { snapshots: true })).status).toBe(400);
});

test("the slices of `ranges` are disjoint and together complete", async () => {
  const db = await createDatabase(http, "slices");
  await db.replace(makeIds("doc", 60), { channels: "a" });
  const names = Object.keys(await db.ranges());
  const slices = [`${names[0]},${names[3]}`, "1", "2,2"];
  const read = await Promise.all(slices.map((ranges) => db.pages({ ranges, limit: 4 })));
  expect(read.every(({ results }) => results.length > 0)).toBe(true);
  expect(idsOf(read.flatMap(({ results }) => results))).toEqual(makeIds("doc", 60));
  const others = await db.changes({ since: read[0].last_seq });
  expect(idsOf([...read[0].results, ...others.results])).toEqual(makeIds("doc", 60));

  const follow = (ranges, n) =>
    listen(http, `${db.path}/_changes`, { feed: "continuous", channels: "a", ranges, since: read[n].last_seq });
  const listeners = await Promise.all(slices.map(follow));
  await db.replace(makeIds("new", 20), { channels: "a" });
  await expect.poll(() => idsOf(listeners.flatMap(({ rows }) => rows))).toEqual(makeIds("new", 20));
  for (const ranges of ["", "4", "-1", "0,", "00000000-ffffffff"])
    expect(await http.get(`${db.path}/_changes`, { ranges })).toMatchObject({
      status: 400,
      body: { reason: expect.stringContaining("`ranges`") },
    });
});

test("`since` takes a time", async () => {
  const db = await createDatabase(http, "times");
  const nextMoment = () => {
    const now = Date.now();
    return until(() => Date.now() > now && new Date().toISOString());
  };
  await db.write(makeIds("before", 50));
  const since = await nextMoment();
  await db.replace(makeIds("after", 20), { channels: "a" });
  await db.remove(["before1"]);
  const later = [...makeIds("after", 20), "before1"];
  expect(idsOf((await db.pages({ since, limit: 3 })).results)).toEqual(later);
  expect(idsOf((await db.changes({ since, channels: "a" })).results)).toEqual(makeIds("after", 20));
  expect(idsOf((await http.read(`${db.path}/_changes?since=${since.replace("Z", "+00:00")}`)).results)).toEqual(later);
  expect((await db.changes({ since: "1960-01-01T00:00:00Z" })).results).toHaveLength(70);
  expect((await db.changes({ since: "9999-01-01T00:00:00Z" })).results).toEqual([]);
  expect((await http.get(`${db.path}/_changes`, { since: "2030-01-01" })).body.reason).toContain("RFC 3339");
  expect((await http.get("/_db_updates", { since })).status).toBe(200);

  const afterwards = await nextMoment();
  await db.trim();
  expect((await http.get(`${db.path}/_changes`, { since })).status).toBe(410);
  expect(idsOf((await db.changes({ since, accept_gap: true })).results)).toEqual(makeIds("after", 20));
  expect((await db.changes({ since: afterwards })).results).toEqual([]);
  expect((await db.changes({ since: "1970-01-01T00:00:00Z" })).results).toHaveLength(69);
});
