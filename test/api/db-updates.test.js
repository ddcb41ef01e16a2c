// The `/_db_updates` feed. The first test needs a cluster on which nobody has asked for it, so this file starts its own.
import { afterAll, beforeAll, expect, test } from "vitest";
import { Client, COORDINATOR, startCluster, until } from "../support/cluster.js";
import { createDatabase } from "../support/database.js";
import { listen } from "../support/live.js";

let cluster;
let http;

beforeAll(async () => {
  cluster = await startCluster({ admin: "admin:secret" });
  http = cluster.http;
});
afterAll(() => cluster?.stop());

const told = (rows) => rows.map(({ type, db_name }) => `${type} ${db_name}`);
const now = async () => (await http.read("/_db_updates", { since: "now" })).last_seq;
const toldSince = async (since) => told((await http.read("/_db_updates", { since })).results);
const untilTold = (since, note) => until(async () => (await toldSince(since)).includes(note), { what: note });

test("the first request needs no set-up, and finds the databases that came before it", async () => {
  await (await createDatabase(http, "old")).write(["a"]);
  const since = await now();
  const first = await http.read("/_db_updates", { limit: 1 });
  expect(first).toMatchObject({ results: [{ db_name: "old", type: "created", seq: first.last_seq }], pending: 1 });
  expect(await toldSince(first.last_seq)).toEqual(["updated old"]);
  expect(await toldSince(since)).toEqual([]);
});

test("it is the admin's, and its own database cannot be seen or reached", async () => {
  expect((await new Client(cluster.url).get("/_db_updates")).status).toBe(401);
  expect((await new Client(cluster.url).get("/_stats")).status).toBe(401);
  expect(await http.read("/_all_dbs")).not.toContain("_db_updates");
  expect((await http.get("/_db_updates/_all_docs")).status).toBe(404);
  expect((await http.delete("/%5Fdb_updates")).status).toBe(405);
});

test("a short life is told in order, and neither a refused write nor a checkpoint is an update", async () => {
  const since = await now();
  expect((await http.put("/old/a", {})).status).toBe(409);
  expect((await http.put("/old/_local/checkpoint", {})).status).toBe(201);
  await (await createDatabase(http, "brief", { q: 1 })).write(["a"]);
  await http.delete("/brief");
  await untilTold(since, "deleted brief");
  expect(await toldSince(since)).toEqual(["created brief", "updated brief", "deleted brief"]);
});

test("longpoll and eventsource wake for a new database", async () => {
  const poll = await listen(http, "/_db_updates", { feed: "longpoll", since: "now" });
  const source = await listen(http, "/_db_updates", { feed: "eventsource", since: await now(), limit: 1 });
  await createDatabase(http, "a%2Fb");
  const { results } = await poll.ending();
  expect(results).toEqual([{ db_name: "a/b", type: "created", seq: expect.any(String) }]);
  await source.ended;
  expect(source.events[0]).toEqual({ data: JSON.stringify(results[0]), id: results[0].seq });
});

test("a continuous feed rides through the death of each node", async () => {
  const db = await createDatabase(http, "busy");
  const feed = await listen(http, "/_db_updates", { feed: "continuous", since: "now" });
  const updates = () => told(feed.rows).filter((note) => note === "updated busy").length;
  for (const node of cluster.nodes) {
    await cluster.kill(node);
    const before = updates();
    await db.write([node]);
    await until(() => updates() > before);
    await cluster.start(node);
    await db.untilReplicated();
  }
  expect(feed.response.closed).toBe(false);
});

test("what a crash of the coordinator left unnoted is told after its restart, and nothing else", async () => {
  const [written, dropped] = [await createDatabase(http, "written"), await createDatabase(http, "dropped")];
  await untilTold("0", "created dropped");
  const since = await now();
  await Promise.all([written.write(["a"]), http.delete(dropped.path), createDatabase(http, "new", { q: 1 })]);
  await cluster.restart(COORDINATOR);
  expect((await toldSince(since)).sort()).toEqual(["created new", "deleted dropped", "updated written"]);
});
