// Reshards that meet stopped nodes, old disks, long responses, backups and the commands, on real processes.
import { randomBytes } from "node:crypto";
import { cpSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { copyName, rangeOf } from "@shardfeed/core";
import { beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { dialNodes } from "../support/as-coordinator.js";
import { commandsFor, useGate } from "../support/backup-commands.js";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, Database, idsOf, makeIds, prefixOf } from "../support/database.js";
import { useCluster, useDir } from "../support/fixtures.js";
import { buildFirstRelease, hasFirstRelease } from "../support/release.js";
import { beginReshard, reshard, reshardState, untilResharded } from "../support/reshard.js";
import { inline, leavesOf, noise } from "../support/revisions.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { findTraces } from "../support/traces.js";

const refusal = (status, text) => ({ status, body: { reason: expect.stringContaining(text) } });
const ending = (code, stderr) => ({ code, stderr: expect.stringContaining(stderr) });
const untilSaid = (command, text) => expect.poll(() => command.stderr).toContain(text);

describe("on the shared cluster", () => {
  let cluster;
  let http;
  let cli;
  let db;
  beforeEach(async () => {
    cluster = await sharedCluster();
    [http, cli] = [cluster.http, commandsFor(cluster.url)];
    db = await createDatabase(http, "db", { q: 2, n: 3 });
    await db.write(makeIds("doc", 30));
    await db.untilReplicated();
  });

  async function stop(node) {
    await cluster.kill(node);
    await cluster.untilLive();
  }

  test("the command waits for a stopped node, says so, and outlasts the coordinator", async () => {
    await stop("node3");
    const command = cli.start("reshard", "db", "--q", "4");
    await untilSaid(command, "Waiting for node3 to connect. Resharding db to q=4 and n=3: preparing");

    expect(await reshardState(db)).toMatchObject({ busy: true, q: 2, target: { q: 4, n: 3 }, phase: "preparing" });
    expect((await cli.run("status")).stdout).toContain("Waiting for node3 to connect. Resharding db to q=4");
    expect((await http.read("/_cluster")).reshards).toMatchObject([
      { database: "db", waiting_for: "node3 to connect" },
    ]);
    expect(await cli.run("reshard", "db", "--q", "8")).toMatchObject(ending(1, "is under way"));
    expect(await cli.run("reshard", "db", "--q", "4", "--timeout", "1")).toMatchObject(ending(3, "node3"));
    expect(await http.post("/db/_trim", { through: "now" })).toMatchObject(refusal(503, "being split"));
    await db.write(["meanwhile"]);
    await cluster.kill(COORDINATOR);
    await untilSaid(command, "Waiting for the server");
    await cluster.startAll();

    expect(await command.ended()).toMatchObject({ code: 0, stdout: "db has q=4 and n=3.\n" });
    expect(await cli.result("reshard", "db")).toMatchObject({ busy: false, q: 4, n: 3 });
    expect((await cli.run("verify", "db")).stdout).toContain("is right: 4 ranges, 31 heads");
  });

  test("a reshard that is called off leaves the database as it was, and fails whoever waits for it", async () => {
    const { last_seq: since } = await db.changes();
    await stop("node3");
    expect(await cli.result("reshard", "db", "--q", "4", "--no-wait")).toMatchObject({ busy: true });
    const waiting = cli.start("reshard", "db", "--q", "4");
    await untilSaid(waiting, "Waiting for node3");
    expect(await cli.run("reshard", "db", "--cancel")).toMatchObject({ code: 0, stdout: "db has q=2 and n=3.\n" });

    expect(await waiting.ended()).toMatchObject(ending(1, "The reshard to q=4 and n=3 was called off"));
    expect(await cli.run("reshard", "db", "--cancel")).toMatchObject(ending(1, "No reshard is under way"));
    expect(await cli.run("reshard", "db", "--cancel", "--q", "4")).toMatchObject(ending(1, "cannot be used with"));
    await db.write(["later"]);
    await cluster.start("node3");
    await reshard(db, { q: 6 });
    expect(idsOf((await db.changes({ since })).results)).toEqual(["later"]);
  });

  test("the command advises a rebalance, which spreads the children", async () => {
    const small = await createDatabase(http, "small", { q: 1, n: 1 });
    await small.write(makeIds("doc", 30));
    const { results } = await small.changes();
    const { stdout } = await cli.run("reshard", "small", "--q", "6");
    expect(stdout).toContain("It is on 1 of 3 active nodes. To spread it, run: shardfeed nodes rebalance");

    await cli.result("nodes", "rebalance");
    expect(new Set(Object.values((await http.read("/small/_shards")).shards).flat()).size).toBe(3);
    expect(idsOf((await small.changes({ since: results[9].seq })).results)).toEqual(idsOf(results.slice(10)));
  });

  test("verify starts again if the ranges are split under it", async () => {
    const gate = await useGate(cluster.url, /^POST \/db\/_verify/, 2);
    const verifying = gate.run("verify", "db");
    await gate.reached();
    await reshard(db, { q: 4 });
    gate.release();
    const stdout = expect.stringContaining("is right: 4 ranges, 30 heads");
    expect(await verifying).toMatchObject({ ...ending(0, "were split meanwhile"), stdout });
  });

  test("long listings and feeds that the flip interrupts have every row once", async () => {
    // The answers are far larger than the sockets' buffers, so the server cannot finish them before they are read.
    const ids = makeIds("large", 240);
    for (let at = 0; at < ids.length; at += 20)
      await db.write(ids.slice(at, at + 20).map((_id) => ({ _id, text: noise(_id, 48_000).toString("base64") })));
    const all = [...makeIds("doc", 30), ...ids];
    const open = (route, query) => http.open("GET", `/db/${route}`, { query: { include_docs: true, ...query } });
    const responses = [
      await open("_all_docs"),
      await open("_all_docs", { descending: true }),
      await open("_changes"),
      await open("_changes", { descending: true }),
    ];
    await reshard(db, { q: 6 });
    expect((await http.read("/_stats")).feeds.open).toBe(2);
    await db.write(["a", "z"]);

    const [up, down, forwards, backwards] = await Promise.all(responses.map(json));
    expect(up.rows.map(({ id }) => id)).toEqual([...all, "z"]);
    expect(down.rows.map(({ id }) => id)).toEqual(["a", ...all].reverse());
    const rest = await db.changes({ since: forwards.last_seq });
    expect(idsOf([...forwards.results, ...rest.results])).toEqual(["a", ...all, "z"]);
    expect(idsOf(backwards.results)).toEqual(all);
  });

  test("a node that is restored from before two splits catches up", async () => {
    const { results } = await db.changes();
    const saved = useDir();
    await cluster.kill("node1");
    cpSync(cluster.dirOf("node1"), saved, { recursive: true });
    await cluster.start("node1");
    await reshard(db, { q: 4 });
    await db.remove([results[0].id]);
    await reshard(db, { q: 12 });
    await db.write(makeIds("new", 20));
    await cluster.wipe("node1");
    cpSync(saved, cluster.dirOf("node1"), { recursive: true });
    await cluster.start("node1");
    await db.untilReplicated();

    expect((await cli.run("verify", "db")).code).toBe(0);
    await Promise.all(["node2", "node3"].map((node) => cluster.kill(node)));
    const due = [...idsOf([results[0], ...results.slice(15)]), ...makeIds("new", 20)];
    expect(idsOf((await db.changes({ since: results[14].seq })).results)).toEqual(due);
  });

  test("a node refuses a document that is not in the range", async () => {
    await reshard(db, { q: 4 });
    const peers = await dialNodes(cluster);
    onTestFinished(() => peers.close());
    const { databases } = await peers.get("node1").call("inventory", {});
    const record = databases.find(({ name }) => name === "db");
    const route = { version: record.version, live: cluster.nodes, own: true, renew: true, fresh: true, force: false };
    const edits = [{ id: "stray", rev: "", ancestors: [], deleted: false, body: "{}", attachments: [] }];
    const copy = copyName(record, rangeOf("stray", 4) ^ 1, false);
    const write = { copy, route, requestId: "0123456789ab", offset: 0, edits, blobs: [], newEdits: true, w: 2 };

    await expect(peers.get("node1").call("write", write)).rejects.toThrow(/range/);
    expect(idsOf((await db.changes()).results)).toEqual(makeIds("doc", 30));
  });

  describe("a backup", () => {
    const restored = async (dir, name) => {
      await cli.result("restore", dir, "--as", name);
      return new Database(http, `/${name}`);
    };

    test("from before or after a split restores with its tokens, and can be split", async () => {
      const [early, late] = [useDir(), useDir()];
      const before = await db.changes({ limit: 10 });
      await cli.result("backup", "db", early);
      await cli.result("backup", "db", late);
      await reshard(db, { q: 6 });
      await db.write(makeIds("new", 20));
      const after = await db.changes({ since: before.last_seq, limit: 25 });
      expect(await cli.result("backup", "db", late)).toMatchObject({
        full: true,
        stderr: expect.stringContaining("ranges has changed"),
      });
      await db.write(["last"]);
      expect(await cli.result("backup", "db", late)).toMatchObject({ full: false, changes: 1 });

      const readersOf = async (each, tokens) => ({
        count: prefixOf((await http.read(each.path)).update_seq),
        slice: idsOf((await each.changes({ ranges: 1 })).results),
        due: await Promise.all(tokens.map(async (since) => idsOf((await each.changes({ since })).results))),
      });
      const tokens = [before.last_seq, after.last_seq];
      const expected = await readersOf(db, tokens);
      const fromLate = await restored(late, "late");
      expect(await readersOf(fromLate, tokens)).toEqual(expected);
      await reshard(fromLate, { q: 12 });
      expect(await readersOf(fromLate, tokens)).toEqual(expected);

      const fromEarly = await restored(early, "early");
      const unread = expected.due[0].filter((id) => id.startsWith("doc"));
      expect(await readersOf(fromEarly, [before.last_seq])).toMatchObject({ count: 30, due: [unread] });
      // This reader has seen writes that the older backup lacks.
      expect((await http.read("/early/_changes", { since: after.last_seq })).rollback).toBeDefined();
    });

    test.each([
      ["a batch", /^POST \/db\/_backup\/1/, 2],
      ["an attachment", /^GET \/db\/_backup\/\d/, 1],
    ])("starts afresh if the flip comes before %s", async (_, pattern, nth) => {
      await db.write([{ _id: "file", _attachments: { file: inline(noise("file", 300_000)) } }]);
      const [dir, gate] = [useDir(), await useGate(cluster.url, pattern, nth)];
      const running = gate.result("backup", "db", dir);
      await gate.reached();
      await reshard(db, { q: 4 });
      gate.release();

      expect(await running).toMatchObject({ changes: 31, stderr: expect.stringContaining("ranges has changed") });
      const copy = await restored(dir, "copy");
      expect(await reshardState(copy)).toEqual({ busy: false, q: 4, n: 3 });
      expect(await leavesOf(http, copy.path)).toEqual(await leavesOf(http, db.path));
    });

    test("that is taken during a reshard has the present q", async () => {
      const dir = useDir();
      await stop("node3");
      await beginReshard(db, { q: 4 });
      await cli.result("backup", "db", dir);
      await cluster.start("node3");
      await untilResharded(db, { q: 4 });

      const copy = await restored(dir, "copy");
      expect(await reshardState(copy)).toEqual({ busy: false, q: 2, n: 3 });
      expect(idsOf((await copy.changes()).results)).toEqual(makeIds("doc", 30));
      const { uuid } = await http.read("/db/_backup");
      for (const q of [2, undefined])
        expect(await http.post("/db/_backup/0", { uuid, q })).toMatchObject(refusal(409, "has q=4"));
    });
  });
});

test("the parents' space comes back, and erasing a document leaves nothing of it in them", async () => {
  const cluster = await useCluster({ nodes: 1 });
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 1 });
  const secrets = { id: randomBytes(12).toString("hex"), body: randomBytes(12).toString("hex") };
  await db.write([{ _id: secrets.id, text: secrets.body }]);
  const [files, bytes] = [makeIds("file", 40), 250_000];
  for (const _id of files) await db.write([{ _id, _attachments: { file: inline(noise(_id, bytes)) } }]);
  const dir = cluster.dirOf("node1");
  const sizeOf = (name) => statSync(join(dir, name), { throwIfNoEntry: false })?.size ?? 0;
  const used = () => readdirSync(dir, { recursive: true }).reduce((sum, name) => sum + sizeOf(name), 0);
  await reshard(db, { q: 4 });
  await expect.poll(used).toBeLessThan(1.5 * files.length * bytes);

  expect(findTraces(cluster.dir, secrets)).not.toEqual([]);
  await db.remove([secrets.id]);
  await db.trim();
  await cluster.http.post("/db/_compact", {});
  await until(async () => !(await cluster.http.read("/db")).compact_running);
  await expect.poll(() => findTraces(cluster.dir, secrets).filter((trace) => !trace.includes("MANIFEST"))).toEqual([]);
});

test.runIf(hasFirstRelease("a reshard beside release 0.1.0"))(
  "a member of 0.1.0 is named, until it is upgraded",
  async () => {
    const cluster = await useCluster({ bin: await buildFirstRelease(), nodes: 2 });
    const db = await createDatabase(cluster.http, "db", { q: 1, n: 2 });
    await db.write(makeIds("doc", 10));
    const { results } = await db.changes();
    cluster.bin = undefined;
    for (const name of ["node1", COORDINATOR]) await cluster.restart(name, "SIGTERM");

    expect(await cluster.http.post("/db/_reshard", { q: 2 })).toMatchObject(refusal(409, "node2"));
    expect(await reshardState(db)).toEqual({ busy: false, q: 1, n: 2 });
    await cluster.restart("node2", "SIGTERM");
    await reshard(db, { q: 2 });
    expect(idsOf((await db.changes({ since: results[3].seq })).results)).toEqual(idsOf(results.slice(4)));
  },
);
