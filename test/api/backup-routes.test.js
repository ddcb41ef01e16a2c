// The routes behind `shardfeed backup` and `shardfeed restore`. The commands have tests of their own.
import { beforeEach, expect, test } from "vitest";
import { BINARY, MemoryBackup } from "../support/backup-routes.js";
import { Client } from "../support/client.js";
import { createDatabase, makeIds } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { until } from "../support/until.js";

let cluster;
let http;
let db;
let backup;

beforeEach(async () => {
  cluster = await sharedCluster();
  ({ http } = cluster);
  db = await createDatabase(http, "db", { q: 1, n: 3 });
  backup = new MemoryBackup();
  await db.write(["a", "b", "c"]);
});

const idsSince = async (since) => (await http.read("/copy/_changes", { since })).results.map(({ id }) => id);

test("a second run reads only what has changed, and tokens resume in the restored database", async () => {
  expect(await backup.run(http, "/db")).toBe(3);
  const { last_seq: middle } = await db.changes({ limit: 1 });
  await db.remove(["a"]);
  expect(await backup.run(http, "/db")).toBe(1);
  expect(await backup.run(http, "/db")).toBe(0);
  await db.write(["lost"]);
  const { last_seq: beyond } = await db.changes();

  await backup.restore(http, "/copy");
  await http.put("/copy/new", {});
  expect(await idsSince(middle)).toEqual(["b", "c", "a", "new"]);
  expect(await http.read("/copy/_changes", { since: beyond })).toMatchObject({
    results: [{ id: "new" }],
    rollback: { "00000000-ffffffff": 4 },
  });
});

test("a backup of a restored database still takes the first one's tokens", async () => {
  const { last_seq } = await db.changes({ limit: 2 });
  await backup.run(http, "/db");
  await backup.restore(http, "/between");
  const second = new MemoryBackup();
  await second.run(http, "/between");
  await second.restore(http, "/copy");
  expect(await idsSince(last_seq)).toEqual(["c"]);
});

test("a trim ends the chain, and every restored copy refuses a token from before it, also one that was away", async () => {
  await backup.run(http, "/db");
  const { last_seq: old } = await db.changes();
  await db.remove(["a"]);
  await db.trim();
  await expect(backup.run(http, "/db")).rejects.toThrow("since_trimmed");

  const fresh = new MemoryBackup();
  await fresh.run(http, "/db");
  await cluster.kill("node3");
  await fresh.restore(http, "/copy");
  expect((await http.get("/copy/_changes", { since: old })).status).toBe(410);
  await cluster.start("node3");
  await until(async () => (await cluster.httpOf("node3").get("/_ready")).status === 200);
  await until(async () => Object.values((await http.read("/copy/_ranges")).ranges)[0].copies.node3.current);
  await Promise.all([cluster.kill("node1"), cluster.kill("node2")]);
  expect((await http.get("/copy/_changes", { since: old })).status).toBe(410);
  expect(await idsSince(0)).toEqual(["b", "c"]);
});

test("a copy that misses a batch catches up, so the restore outlives one death after another", async () => {
  await backup.run(http, "/db");
  await db.write(["d"]);
  await backup.run(http, "/db");
  const restore = await backup.begin(http, "/copy");
  await cluster.kill("node1");
  await backup.load(http, restore, ({ batches }) => batches.slice(0, 1));
  await cluster.start("node1");
  await cluster.kill("node2");
  await until(() =>
    backup.load(http, restore).then(
      () => true,
      () => false,
    ),
  );
  await until(async () => (await http.post(restore, backup.end)).status === 200);
  expect(await idsSince(0)).toEqual(["a", "b", "c", "d"]);
});

test("channels are whole although the nodes restart in the middle of a restore, and again after it", async () => {
  for (const run of ["early", "late"]) {
    await db.write([{ _id: run, channels: [run, "both"] }]);
    await backup.run(http, "/db");
  }
  const restartNodes = async () => {
    for (const node of ["node1", "node2", "node3"]) await cluster.restart(node, "SIGTERM");
  };
  const restore = await backup.begin(http, "/copy");
  await backup.load(http, restore, ({ batches }) => batches.slice(0, 1));
  await restartNodes();
  await backup.load(http, restore, ({ batches }) => batches.slice(1));
  await until(async () => (await http.post(restore, backup.end)).status === 200);
  await restartNodes();

  for (const [channels, ids] of Object.entries({ early: ["early"], late: ["late"], both: ["early", "late"] })) {
    const { results } = await http.read("/copy/_changes", { filter: "sync_gateway/bychannel", channels });
    expect(results.map(({ id }) => id)).toEqual(ids);
  }
});

test("a batch that takes several steps arrives whole, with each branch and attachment", async () => {
  await db.load(makeIds("doc", 600));
  await db.untilReplicated();
  const [owner] = await db.nodesOf((await db.changes()).last_seq);
  await cluster.kill(owner);
  await db.write([{ _id: "last", _attachments: { file: { content_type: "text/plain", data: btoa("hello") } } }]);
  await backup.run(http, "/db");
  expect(backup.logs.at(-1).batches).toHaveLength(1);

  await backup.restore(http, "/copy");
  expect(await idsSince(0)).toEqual(["a", "b", "c", ...makeIds("doc", 600), "last"]);
  expect((await http.get("/copy/last/file")).text).toBe("hello");
});

test("a copy that cannot reach a majority gives no batch, since it may lack acknowledged writes", async () => {
  await db.untilReplicated();
  const { uuid } = await http.read("/db/_backup");
  await Promise.all([cluster.kill("node1"), cluster.kill("node2")]);
  expect((await http.post("/db/_backup/0", { uuid })).status).toBe(503);
});

test("a half-restored database is not served, cannot be finished, and gives way to the next restore", async () => {
  await backup.run(http, "/db");
  const first = await backup.begin(http, "/copy");
  expect((await http.post(first, backup.end)).status).toBe(409);
  expect((await http.get("/copy")).status).toBe(404);
  expect((await http.put("/copy/a", {})).status).toBe(404);
  expect(await http.read("/_all_dbs")).toEqual(["db"]);
  expect((await http.put("/copy")).body.reason).toContain("restore");

  await backup.restore(http, "/copy");
  expect((await http.delete(first)).status).toBe(404);
  expect((await http.put("/copy/_restore", backup.head)).status).toBe(412);
  const { uuid } = await http.read("/copy/_backup");
  expect((await http.delete(`/copy/_restore/${uuid}`)).status).toBe(409);
  expect(await idsSince(0)).toEqual(["a", "b", "c"]);
});

test.each([
  ["no header", () => "hello\n"],
  ["a cut", (text) => text.slice(0, -5)],
  ["a damaged entry", (text) => text.replace('\t"a"\t', "\t'a'\t")],
  ["entries out of order", (text) => text.replace("\n3\t", "\n2\t")],
  ["no branch", (text) => text.replace(/"branches":\[.*?}\],/, '"branches":[],')],
  ["an entry beyond its end", (text) => text.replace(/("reached":\{"\w+":)3/, "$12")],
])("a batch with %s is refused, and harms no node", async (_, damage) => {
  await backup.run(http, "/db");
  const restore = await backup.begin(http, "/copy");
  const body = damage(backup.logs.at(-1).batches[0].toString());
  expect(await http.request("POST", `${restore}/0`, { body, headers: BINARY })).toMatchObject({ status: 400 });
  await backup.load(http, restore);
  expect((await http.post(restore, backup.end)).status).toBe(200);
});

test("a long batch whose damage shows late is stored whole when it is sent again", async () => {
  await db.write(makeIds("d", 1500));
  await backup.run(http, "/db");
  const restore = await backup.begin(http, "/copy");
  // A node stores 1,000 entries at a time, and would take the last of those to have passed the next 400.
  const body = backup.logs.at(-1).batches[0].toString().replace("\n1000\t", "\n1400\t");
  expect(await http.request("POST", `${restore}/0`, { body, headers: BINARY })).toMatchObject({ status: 400 });
  await backup.load(http, restore);
  await http.post(restore, backup.end);
  expect(await idsSince(0)).toEqual((await db.changes()).results.map(({ id }) => id));
});

test("a setting that this release does not know is refused, and only the server's admin may ask", async () => {
  const head = await http.read("/db/_backup");
  const { body } = await http.put("/copy/_restore", { ...head, settings: { ...head.settings, future: true } });
  expect(body.reason).toContain("settings.future");
  await http.put("/db/_security", {});
  expect((await new Client(cluster.url).get("/db/_backup")).status).toBe(401);
});
