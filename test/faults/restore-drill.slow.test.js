// Copies of a cluster's directories are started beside it, with its secret. They must not so much as call it.
import { once } from "node:events";
import { cpSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Client, COORDINATOR, prepareCluster, until } from "../support/cluster.js";
import { createDatabase, Database, idsOf, makeIds } from "../support/database.js";
import { announcementOf, stopAfterTest, useCluster, useDir, usePorts, useProcess } from "../support/fixtures.js";
import { startWithSpares } from "../support/members.js";
import { shardfeed } from "../support/processes.js";
import { buildFirstRelease, hasFirstRelease } from "../support/release.js";

const DOCS = makeIds("doc", 20);
const DISPLACED = "this node may have been moved or copied";
const FLAGGED = ["node1", "node2", "node3"];
const HAS_OLD = hasFirstRelease("the drills on its directories");

const copy = (from, to) => cpSync(from, to, { recursive: true });

/** Listens in place of a cluster that is stopped. Returns the list of the ports that get called. */
async function watchPorts(ports) {
  const calls = [];
  for (const port of ports) {
    const server = createServer((socket) => calls.push(port) && socket.destroy());
    await once(server.listen(port, "127.0.0.1"), "listening");
    onTestFinished(() => once(server.close(), "close"));
  }
  return calls;
}

describe.each([{ release: "today's code", old: false }, ...(HAS_OLD ? [{ release: "0.1.0", old: true }] : [])])(
  "directories written by $release",
  ({ old }) => {
    let production;
    let token;
    beforeAll(async () => {
      const spares = await startWithSpares({ nodes: 4, given: 3, bin: old ? await buildFirstRelease() : undefined });
      production = spares.cluster;
      const db = await createDatabase(production.http, "db");
      await production.http.put("/_cluster/nodes/node4", { address: spares.addressOf("node4") });
      await db.write(DOCS);
      await db.untilReplicated();
      token = (await db.changes()).last_seq;
      await production.killAll();
    });
    afterAll(() => production?.stop());

    async function prepareDrill(names) {
      const drill = stopAfterTest(await prepareCluster({ nodes: 4, secret: production.secret }));
      for (const name of names) copy(production.dirOf(name), drill.dirOf(name));
      const calls = await watchPorts(production.nodes.map((node) => production.portOf(node)));
      return { drill, calls, db: new Database(drill.http, "/db") };
    }

    async function expectBackup(db, written, status = 201) {
      expect(await db.http.read("/_all_dbs")).toEqual(["db"]);
      await db.write(written, { status });
      expect(idsOf((await db.changes({ since: token })).results)).toEqual(written);
      expect(idsOf((await db.changes()).results)).toEqual([...DOCS, ...written]);
    }

    test("nodes that start one by one, without a member that no flag names, and are restarted later", async () => {
      const { drill, calls, db } = await prepareDrill(production.nodes);
      await drill.start("node1");
      await until(() => drill.output("node1").includes(DISPLACED));
      await drill.start(COORDINATOR, { given: FLAGGED });
      await drill.start("node2");
      await drill.start("node3");
      await expectBackup(db, ["new"]);
      const { nodes } = await drill.http.read("/_cluster");
      expect(nodes.filter(({ unverified }) => unverified).map(({ name }) => name)).toEqual(["node4"]);

      // The nodes are now where their records say, and a new coordinator believes them.
      await drill.killAll();
      await drill.wipe(COORDINATOR);
      await Promise.all(
        [COORDINATOR, ...FLAGGED].map((name) => drill.start(name, { connected: false, given: ["node1"] })),
      );
      await drill.untilLive();
      await drill.start("node4", { connected: false });
      await drill.http.put("/_cluster/nodes/node4", { address: `127.0.0.1:${drill.portOf("node4")}` });
      await drill.untilLive();
      await (await createDatabase(drill.http, "wide", { q: 1, n: 4 })).write(["everywhere"]);
      await new Database(drill.http, "/wide").untilReplicated();
      expect(calls).toEqual([]);
    });

    test("one node and a copy of the coordinator, on another host with the same ports", async () => {
      const { drill, calls, db } = await prepareDrill(["node1", COORDINATOR]);
      const elsewhere = { host: "127.0.0.2", ports: { node1: production.portOf("node1") }, given: ["node1"] };
      await drill.start(COORDINATOR, elsewhere);
      await drill.start("node1", elsewhere);
      await drill.kill(COORDINATOR);
      await drill.start(COORDINATOR, elsewhere);

      await expectBackup(db, ["new"], 202);
      await until(() => drill.output(COORDINATOR).includes("not calling addresses that may be another cluster's"));
      expect(calls).toEqual([]);
    });

    test("nodes that are restored in place call each other without a coordinator", async () => {
      const calls = await watchPorts([production.portOf("node4")]);
      const drill = stopAfterTest(
        await prepareCluster({ nodes: 2, secret: production.secret, env: { SHARDFEED_LOG: "debug" } }),
      );
      const ports = { node1: production.portOf("node1"), node2: production.portOf("node2") };
      for (const node of drill.nodes) copy(production.dirOf(node), drill.dirOf(node));
      // Only a look-up shows that 127.1 is the recorded 127.0.0.1.
      await Promise.all([drill.start("node1", { ports, host: "127.1" }), drill.start("node2", { ports })]);

      await until(() => drill.output("node2").includes("connected to a node") && calls.length > 0);
      expect(drill.output()).not.toContain(DISPLACED);
    });
  },
);

test("a copy of a `cluster` directory takes none of the original's ports, even those that are free", async () => {
  const [original, copied, [port]] = [useDir(), useDir(), await usePorts(1)];
  const run = async (dir, work) => {
    const child = useProcess(shardfeed(["cluster", "--dir", dir, "--port", port, "--nodes", 2]));
    await work(new Client((await announcementOf(child)).url));
    child.signal("SIGTERM");
    await child.ended();
    return JSON.parse(readFileSync(join(dir, "node-ports.json"), "utf8"));
  };
  const ports = await run(original, async (http) => (await createDatabase(http, "db", { n: 2 })).write(DOCS));
  const read = async (http) => expect(idsOf((await http.read("/db/_changes")).results)).toEqual(DOCS);
  const isOriginal = (each) => ports.includes(each);

  copy(original, copied);
  expect((await run(copied, read)).filter(isOriginal)).toEqual([]);

  // As release 0.1.0 leaves it, while one of its nodes is down.
  rmSync(copied, { recursive: true });
  copy(original, copied);
  for (const dir of [copied, join(copied, "coordinator")]) rmSync(join(dir, "LOCATION"));
  const calls = await watchPorts([ports[1]]);
  expect((await run(copied, read)).filter(isOriginal)).toEqual([]);
  expect(calls).toEqual([]);
});

test("a member that no flag names stays in the cluster when those that flags name move", async () => {
  const { cluster, addressOf } = await startWithSpares({ nodes: 3, given: 2 });
  onTestFinished(() => cluster.stop());
  await cluster.http.put("/_cluster/nodes/node3", { address: addressOf("node3") });
  const db = await createDatabase(cluster.http, "db");
  const given = ["node1", "node2"];
  const move = async (nodes, ports) => {
    await Promise.all(nodes.map((node) => cluster.kill(node)));
    await Promise.all([COORDINATOR, ...nodes].map((name) => cluster.start(name, { connected: false, ports, given })));
    await cluster.untilLive();
    await db.write([`moved${nodes.length}`]);
    await db.untilReplicated();
  };
  const [first, second, third] = await usePorts(3);

  // The catalog has stayed in place, and so vouches for node3.
  await cluster.kill(COORDINATOR);
  await move(given, { node1: first, node2: second });
  // The catalog is lost, and node2 vouches.
  await cluster.wipe(COORDINATOR);
  await move(["node1"], { node1: third, node2: second });
  expect(idsOf((await db.changes()).results)).toEqual(["moved1", "moved2"]);
});

test("a second process of one name does not take the place of a live peer", async () => {
  const cluster = await useCluster({ nodes: 2 });
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 2 });
  await db.write(["before"]);
  // A coordinator that is given the address of a node of the original is the one way left to reach it.
  const drill = stopAfterTest(await prepareCluster({ nodes: 2, secret: cluster.secret }));
  await drill.start("node1");
  await drill.start(COORDINATOR, { connected: false, ports: { node2: cluster.portOf("node2") } });

  await until(() => cluster.output("node2").includes("another process named node1 is connected"));
  await db.write(["after"]);
  expect(cluster.output("node2")).not.toContain("it connected anew");
});
