// `backup` and `restore` while they, their disk or the cluster's processes fail.
import { randomBytes } from "node:crypto";
import { readFileSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { commandsFor, namesIn, useGate } from "../support/backup-commands.js";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, Database, idsOf, makeIds } from "../support/database.js";
import { useCluster, useDir, useProcess } from "../support/fixtures.js";
import { BIN, Process } from "../support/processes.js";
import { ADMIN, sharedCluster } from "../support/shared-cluster.js";

/** Enough for several batches in each of two ranges. */
const IDS = makeIds("doc", 600);
const READ = /^POST .*_backup\/\d/;
const LOAD = /^POST .*_restore\/\w+\/\d/;
/** After the two logs of `_local` documents and a batch of each range. */
const MIDWAY = 5;

let cluster;
let db;
let cli;
let dir;
beforeEach(async () => {
  cluster = await sharedCluster();
  [db, cli, dir] = [await createDatabase(cluster.http, "db", { q: 2 }), commandsFor(cluster.url), useDir()];
});

const fill = () => db.load(IDS.map((_id) => ({ _id, text: randomBytes(4000).toString("hex") })));
const idsIn = async (name, http = cluster.http) => idsOf((await http.read(`/${name}/_all_docs`)).rows);

async function stoppedAt(pattern, nth, ...args) {
  const gate = await useGate(cluster.url, pattern, nth);
  const command = gate.start(...args);
  await gate.reached();
  return { command, release: gate.release };
}

test("a killed run and a full disk leave the last backup good, and the next run cleans up", async () => {
  await db.write(["first"]);
  const good = await cli.result("backup", "db", dir);
  await fill();

  const { command } = await stoppedAt(READ, MIDWAY, "backup", "db", dir);
  await command.destroy();
  expect(namesIn(dir, "db")).toHaveLength(2);
  expect(await cli.result("restore", dir, "--as", "before")).toMatchObject({ run: good.run });

  // A limit on the size of a file fails a write midway, as a full disk does.
  const args = ["-c", 'ulimit -f 64; exec "$@"', "sh", process.execPath, BIN, "backup", "db", dir, "--keep", "1"];
  const env = { SHARDFEED_URL: cluster.url, SHARDFEED_ADMIN: ADMIN };
  const full = await useProcess(new Process("sh", args, { env })).ended();
  expect(full).toMatchObject({ code: 1, stderr: expect.stringMatching(/not backed up: Cannot use .*EFBIG/) });
  expect(namesIn(dir, "db")).toEqual([good.run]);

  expect(await cli.result("backup", "db", dir)).toMatchObject({ full: false, changes: IDS.length });
  await cli.result("restore", dir, "--as", "after");
  expect([await idsIn("before"), await idsIn("after")]).toEqual([["first"], [...IDS, "first"]]);
});

test("a second run waits its turn, and one that was taken for dead cannot finish", async () => {
  await db.write(["doc"]);
  const { command, release } = await stoppedAt(READ, 3, "backup", "db", dir);
  const refused = await cli.run("backup", "db", dir);
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("Another backup is writing") });

  command.signal("SIGSTOP");
  const [draft] = namesIn(dir, "db");
  const winner = await until(async () => {
    utimesSync(join(dir, "db", draft), 0, 0);
    const { code, stdout } = await cli.run("backup", "db", dir, "--json");
    return code === 0 && JSON.parse(stdout);
  });
  command.signal("SIGCONT");
  release();

  expect(await command.ended()).toMatchObject({ code: 1, stderr: expect.stringContaining("by another backup") });
  expect(await cli.results("backup", "--check", dir)).toMatchObject([{ run: winner.run, ok: true }]);
});

test("a backup outlasts a node and the coordinator, and is restored on a cluster of one node", async () => {
  await fill();
  await db.untilReplicated();
  const page = await db.changes({ limit: 100 });
  const [node] = await db.nodesOf(page.last_seq);
  const { command, release } = await stoppedAt(READ, MIDWAY, "backup", "db", dir);
  await Promise.all([cluster.kill(node), cluster.kill(COORDINATOR)]);
  release();
  await until(() => command.stderr.includes("Trying again"));
  await cluster.start(COORDINATOR);
  expect(await command.ended()).toMatchObject({ code: 0 });

  const small = await useCluster({ nodes: 1, admin: ADMIN });
  await commandsFor(small.url).result("restore", dir);
  const rest = await new Database(small.http, "/db").pages({ since: page.last_seq, limit: 100 });
  expect(idsOf([...page.results, ...rest.results])).toEqual(IDS);
});

test("a restore that is cut off is never served, and one outlasts a node and the coordinator", async () => {
  const { http } = cluster;
  await fill();
  const { run } = await cli.result("backup", "db", dir);
  const restore = () => stoppedAt(LOAD, 3, "restore", dir, "--as", "copy");
  async function expectNameFree() {
    expect((await http.put("/copy")).status).toBe(201);
    await http.delete("/copy");
  }

  const interrupted = await restore();
  interrupted.command.signal("SIGINT");
  expect(await interrupted.command.ended()).toMatchObject({ code: 1 });
  await expectNameFree();

  const file = join(dir, "db", run, "range-1.jsonl.gz");
  const bytes = readFileSync(file);
  writeFileSync(file, Buffer.from(bytes).fill(0, 1000, 1100));
  expect(await cli.run("restore", dir, "--as", "copy")).toMatchObject({ code: 4 });
  await expectNameFree();
  writeFileSync(file, bytes);

  await (await restore()).command.destroy();
  expect([(await http.get("/copy")).status, await http.read("/_all_dbs")]).toEqual([404, ["db"]]);

  const { command, release } = await restore();
  await Promise.all([cluster.kill("node2"), cluster.kill(COORDINATOR)]);
  release();
  await until(() => command.stderr.includes("Trying again"));
  await cluster.start(COORDINATOR);
  expect(await command.ended()).toMatchObject({ code: 0 });
  expect(await idsIn("copy")).toEqual(IDS);
});

test("a large attachment is restored although the coordinator and a node restart between its chunks", async () => {
  const data = randomBytes(1_200_000).toString("base64");
  await db.write([{ _id: "doc", _attachments: { file: { content_type: "image/png", data } } }]);
  await cli.result("backup", "db", dir);
  const { command, release } = await stoppedAt(/^PUT .*index=1$/, 1, "restore", dir, "--as", "copy");
  await Promise.all([cluster.kill("node1"), cluster.kill(COORDINATOR)]);
  release();
  await until(() => command.stderr.includes("Trying again"));
  await cluster.startAll();
  expect(await command.ended()).toMatchObject({ code: 0 });
  const doc = await cluster.http.read("/copy/doc", { attachments: true });
  expect(doc._attachments.file.data === data).toBe(true);
});

test("--keep does not count a run that has lost a file", async () => {
  await db.write(["doc"]);
  const good = await cli.result("backup", "db", dir);
  const bad = await cli.result("backup", "db", dir, "--full");
  rmSync(join(dir, "db", bad.run, "manifest.jsonl"));
  const { run } = await cli.result("backup", "db", dir, "--keep", "2");
  expect(namesIn(dir, "db")).toEqual([good.run, bad.run, run]);
});
