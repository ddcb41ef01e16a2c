// `backup` and `restore`, as real processes, on a cluster where nothing fails.
import { randomBytes } from "node:crypto";
import { appendFileSync, mkdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { commandsFor, namesIn } from "../support/backup-commands.js";
import { createConsumer } from "../support/consumer-routes.js";
import { createDatabase, Database, idsOf, makeIds } from "../support/database.js";
import { useDir } from "../support/fixtures.js";
import { sharedCluster } from "../support/shared-cluster.js";

let http;
let cli;
let dir;
beforeEach(async () => {
  const cluster = await sharedCluster();
  [http, cli, dir] = [cluster.http, commandsFor(cluster.url), useDir()];
});

const attach = (bytes) => ({ file: { content_type: "image/png", data: bytes.toString("base64") } });
const idsIn = async (name) => idsOf((await http.read(`/${name}/_all_docs`)).rows);
const failure = (code, text) => ({ code, stderr: expect.stringContaining(text) });

/** All that a client can read of a database, without the tokens. */
async function contentOf(name) {
  const rowsOf = async (query) =>
    (await http.read(`/${name}/_changes`, query)).results
      .map(({ seq, ...row }) => row)
      .sort((a, b) => a.id.localeCompare(b.id));
  return {
    docs: await rowsOf({ style: "all_docs", include_docs: true, attachments: true, conflicts: true }),
    leaves: await http.read(`/${name}/torn`, { revs: true, meta: true }),
    channel: await rowsOf({ channels: "red" }),
    security: await http.read(`/${name}/_security`),
    revsLimit: await http.read(`/${name}/_revs_limit`),
    local: await http.read(`/${name}/_local/mark`),
  };
}

test("a deleted database comes back whole from two runs, and its readers go on", async () => {
  const db = await createDatabase(http, "db");
  // The large one ends exactly at the end of a chunk.
  const [large, odd] = [randomBytes(1024 * 1024), randomBytes(70_001)];
  await db.write([
    ...makeIds("doc", 30),
    ...["stays", "leaves"].map((_id) => ({ _id, channels: ["red"] })),
    ...[large, large, odd, randomBytes(9)].map((bytes, index) => ({
      _id: `file${index}`,
      _attachments: attach(bytes),
    })),
  ]);
  const conflicts = ["a", "b"].map((hash) => ({ _id: "torn", _revisions: { start: 2, ids: [hash, "root"] }, hash }));
  await http.post("/db/_bulk_docs", { docs: conflicts, new_edits: false });
  await http.put("/db/_local/mark", { at: 1 });
  const consumer = await createConsumer(db, {});
  const acked = await consumer.take({ limit: 3 });
  await consumer.ask("ack", { batch: acked.batch });
  const early = await db.changes({ limit: 10 });
  const first = await cli.result("backup", "db", dir);

  await db.replace(["leaves"], { channels: ["blue"] });
  await db.replace(["file0"], { _attachments: attach(large), edited: true });
  await db.remove(["doc1"]);
  await http.put("/db/_security", { members: { names: ["ann"], roles: [] } });
  await http.put("/db/_revs_limit", "7");
  const second = await cli.result("backup", "db", dir);
  const content = await contentOf("db");
  const unread = idsOf((await db.changes({ since: early.last_seq })).results);
  const { pending } = await consumer.status();
  await db.write(["lost"]);
  const late = await db.changes();
  await http.delete("/db");

  expect([first.full, second]).toMatchObject([true, { full: false, changes: 3 }]);
  const attachmentsOf = ({ run }) => namesIn(dir, "db", run).filter((name) => name.startsWith("attachment"));
  expect([attachmentsOf(first).length, attachmentsOf(second).length]).toEqual([2, 0]);
  expect(statSync(join(dir, "db", first.run, "manifest.jsonl")).mode & 0o077).toBe(0);
  expect(await cli.results("backup", "--check", dir)).toMatchObject([{ ok: true }, { ok: true }]);
  expect(await cli.result("restore", dir)).toMatchObject({ db: "db", run: second.run, runs: 2 });
  expect(await contentOf("db")).toEqual(content);
  expect(idsOf((await db.changes({ since: early.last_seq })).results)).toEqual(unread);
  expect(Object.keys((await http.read("/db/_changes", { since: late.last_seq })).rollback)).toHaveLength(1);
  expect(await consumer.status()).toMatchObject({ pending });
});

test("--all takes _users and awkward names, and a restore overwrites nothing", async () => {
  const names = ["_users", "a/b", "a_b", `a$()+${"/".repeat(233)}`].sort();
  for (const name of names) await createDatabase(http, encodeURIComponent(name), { q: 1 });
  await http.put("/a%2Fb/old", {});
  expect((await cli.results("backup", "--all", dir)).map(({ db }) => db).sort()).toEqual(names);
  for (const name of names) if (name !== "a_b") await http.delete(`/${encodeURIComponent(name)}`);
  await http.put("/a_b/new", {});
  mkdirSync(join(dir, "lost+found"));
  for (const stray of [".DS_Store", "notes", "a_b/.DS_Store"]) writeFileSync(join(dir, stray), "");

  expect(await cli.run("restore", dir, "--as", "one")).toMatchObject(failure(1, "needs --db"));
  expect(await cli.run("restore", dir)).toMatchObject(failure(4, "a_b was not restored: A database has that name"));
  await cli.result("restore", dir, "--db", "a/b", "--as", "one");

  expect((await http.read("/_all_dbs")).sort()).toEqual([...names, "one"]);
  expect(await Promise.all(["a_b", "a%2Fb", "one"].map(idsIn))).toEqual([["new"], ["old"], ["old"]]);
});

test("a run starts a new chain, and says why, where it cannot build on the last", async () => {
  const db = await createDatabase(http, "db", { q: 1 });
  const anew = (cause) => ({ full: true, stderr: expect.stringContaining(cause) });
  await db.write(["gone", "kept"]);
  await cli.result("backup", "db", dir);
  await db.remove(["gone"]);
  await db.untilReplicated();
  await db.trim();
  const trimmed = await cli.result("backup", "db", dir);
  expect(trimmed).toMatchObject(anew("trimmed"));

  appendFileSync(join(dir, "db", trimmed.run, "range-0.jsonl.gz"), "x");
  expect(await cli.result("backup", "db", dir)).toMatchObject(anew("range-0.jsonl.gz is damaged"));

  await http.delete("/db");
  await cli.result("restore", dir);
  expect(await idsIn("db")).toEqual(["kept"]);
  expect(await cli.result("backup", "db", dir)).toMatchObject(anew("another database"));
});

test("--keep removes a chain only when no kept run needs it", async () => {
  const db = await createDatabase(http, "db", { q: 1 });
  const [runs, kept] = [[], []];
  for (const id of ["a", "b", "c", "d"]) {
    await db.write([id]);
    runs.push(await cli.result("backup", "db", dir, "--keep", "2"));
    kept.push(namesIn(dir, "db").map((name) => runs.findIndex(({ run }) => run === name)));
  }
  expect(runs.map(({ full }) => full)).toEqual([true, false, true, false]);
  expect(kept).toEqual([[0], [0, 1], [0, 1, 2], [2, 3]]);
  await cli.result("restore", join(dir, "db"), "--as", "copy");
  expect(idsOf((await new Database(http, "/copy").changes()).results)).toEqual(["a", "b", "c", "d"]);
});

test("a wrong name or an empty directory is said to be that, and leaves nothing behind", async () => {
  const results = await Promise.all([
    cli.run("backup", "nosuch", dir),
    cli.run("backup", dir),
    cli.run("restore", dir),
  ]);
  expect(results).toMatchObject([
    failure(1, "nosuch was not backed up"),
    failure(1, "Name a database and a directory"),
    failure(1, "holds no finished backup"),
  ]);
  expect(namesIn(dir)).toEqual([]);
});
