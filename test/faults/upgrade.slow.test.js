// Real processes of release 0.1.0 beside today's: rolling upgrades, going back, and the protocol floor.
import { Catalog, openEmbeddedStore, openEtcdStore } from "@shardfeed/catalog";
import { PROTOCOL } from "@shardfeed/core";
import { WebSocketNetwork } from "@shardfeed/wire";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { readEtcd } from "../../packages/cli/dist/coordinator/etcd.js";
import { realEnv } from "../../packages/cli/dist/server/env.js";
import { Cluster } from "../../packages/coordinator/dist/cluster/cluster.js";
import { startTraffic } from "../chaos/traffic.js";
import { Client, COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, idsOf } from "../support/database.js";
import { hasEtcd, startEtcd } from "../support/etcd.js";
import { useCluster, useDir } from "../support/fixtures.js";
import { buildFirstRelease, hasFirstRelease } from "../support/release.js";

const TODAY = undefined;
const WRITES_PER_STEP = 60;
const belowFloor = (who) => `${who} speaks protocol 1, and the cluster needs protocol ${PROTOCOL}: upgrade it`;

/** One step of the documented procedure. */
async function restartAs(cluster, name, bin) {
  await cluster.kill(name, "SIGTERM");
  cluster.bin = bin;
  await cluster.start(name);
  await until(async () => (await cluster.httpOf(name).get("/_ready")).status === 200, { what: `${name} to be ready` });
}

/** Holds requests back while the only coordinator restarts, as a balancer would. It retries none. */
function gateBefore(client) {
  let opened;
  let underWay = 0;
  const http = Object.create(client);
  http.request = async (...args) => {
    while (opened) await opened;
    underWay++;
    return client.request(...args).finally(() => underWay--);
  };
  async function closedFor(work) {
    opened = until(() => underWay === 0)
      .then(work)
      .finally(() => {
        opened = undefined;
      });
    await opened;
  }
  return { http, closedFor };
}

async function protocolsOf(cluster) {
  return (await cluster.http.read("/_cluster")).nodes.map(({ protocol }) => protocol);
}

/** A coordinator's side of the cluster in this process, so that a test can ask for a protocol as a feature would. */
async function joinAsCoordinator(cluster, dir) {
  const env = realEnv("test", "silent");
  const local = await openEmbeddedStore(dir);
  const shared = cluster.etcd && { ...readEtcd({ etcd: cluster.etcd }), local, env };
  const catalog = await Catalog.open(shared ? await openEtcdStore(shared) : local);
  const members = cluster.nodes.map((name) => ({ name, address: `127.0.0.1:${cluster.portOf(name)}` }));
  const view = new Cluster({ catalog, members, network: new WebSocketNetwork(), secret: cluster.secret, env });
  let closed;
  const close = () => {
    view.close();
    closed ??= catalog.close();
    return closed;
  };
  onTestFinished(close);
  const require = () =>
    view.requireProtocol(PROTOCOL, "Flying").then(
      () => "allowed",
      ({ code, message }) => `${code}: ${message}`,
    );
  const sees = (...nodes) => until(() => view.live.join() === nodes.join(), { what: `only ${nodes}` });
  return { catalog, require, sees, close };
}

async function expectRefusedStart(cluster, name, message) {
  await expect(cluster.start(name, { connected: false })).rejects.toThrow(message);
}

describe.skipIf(!hasFirstRelease("the upgrades from it"))("beside release 0.1.0", () => {
  let OLD;
  beforeAll(async () => {
    OLD = await buildFirstRelease();
  });

  test("verifying names a node of that release, and once it is upgraded finds its data right", async () => {
    const cluster = await useCluster({ bin: OLD, nodes: 1 });
    const db = await createDatabase(cluster.http, "db", { q: 1, n: 1 });
    await db.write(["a", "b", "c"].map((_id) => ({ _id, channels: ["x"], _attachments: { f: { data: btoa(_id) } } })));
    await db.replace(["a"], { channels: ["y"], text: "é".repeat(3000) });
    await db.remove(["b"]);
    await restartAs(cluster, COORDINATOR, TODAY);
    const refused = await cluster.http.post("/db/_verify", {});
    expect(refused).toMatchObject({ status: 409, body: { reason: "Verifying needs a later release on node1." } });
    await restartAs(cluster, "node1", TODAY);
    expect((await cluster.http.post("/db/_verify", {})).body).toMatchObject({ ok: true, logs: [{ entries: 3 }, {}] });
  });

  test("a process with a previous secret calls that release's processes, and is called by them", async () => {
    const cluster = await useCluster({ bin: OLD, nodes: 1 });
    const env = { SHARDFEED_SECRET: "new", SHARDFEED_PREVIOUS_SECRET: cluster.secret };
    for (const name of [COORDINATOR, "node1"]) {
      await cluster.kill(name);
      cluster.bin = TODAY;
      await cluster.start(name, { env });
      expect((await cluster.http.put(`/by-${name}`)).status).toBe(201);
      if (name === COORDINATOR) await restartAs(cluster, name, OLD);
    }
  });

  test("a revision with an empty hash is refused alone until every node can take it", async () => {
    const cluster = await useCluster({ bin: OLD, nodes: 1 });
    await createDatabase(cluster.http, "db", { q: 1, n: 1 });
    await restartAs(cluster, COORDINATOR, TODAY);
    const docs = ["1-", "1-a"].map((_rev) => ({ _id: _rev, _rev }));
    const replicate = async () => (await cluster.http.post("/db/_bulk_docs", { docs, new_edits: false })).body;
    expect(await replicate()).toMatchObject([
      { id: "1-", error: "forbidden", reason: expect.stringContaining("node1") },
    ]);
    expect((await cluster.http.put("/db/1-", { _rev: "1-" })).status).toBe(409);

    await restartAs(cluster, "node1", TODAY);
    expect(await replicate()).toEqual([]);
    expect((await cluster.http.read("/db/1-"))._rev).toBe("1-");
  });

  test.each([
    ["the nodes first", ["node1", "node2", "node3", COORDINATOR]],
    ["the coordinator first", [COORDINATOR, "node3", "node2", "node1"]],
  ])("an upgrade of %s answers every write with 201, keeps every token exact, and can be undone", async (_, order) => {
    const cluster = await useCluster({ bin: OLD });
    const gate = gateBefore(cluster.http);
    const traffic = await startTraffic({ nodes: cluster.nodes, http: gate.http }, { q: 4, seed: 200 });
    onTestFinished(traffic.stop);
    const step = async (name, bin) => {
      if (name === COORDINATOR) await gate.closedFor(() => restartAs(cluster, name, bin));
      else await restartAs(cluster, name, bin);
      await traffic.writers.progress(WRITES_PER_STEP);
      await traffic.away.read(20);
    };

    for (const name of order) {
      await step(name, TODAY);
      if (name === order[0] && name === COORDINATOR) expect(await protocolsOf(cluster)).toEqual([1, 1, 1]);
    }
    expect(await protocolsOf(cluster)).toEqual([PROTOCOL, PROTOCOL, PROTOCOL]);
    await step(order[0], OLD);

    const { tailing, away } = await traffic.finish({ repeats: "none" });
    expect([...tailing.breaches, ...away.breaches]).toEqual([]);
    expect([...new Set(traffic.trial.ledger.writes.map(({ status }) => status))]).toEqual([201]);
    expect(cluster.output()).not.toMatch(/could not handle a message|cannot connect|may have been moved or copied/);
  });

  test("a feature waits until all are upgraded, and from then on 0.1.0 is refused by name", async () => {
    const cluster = await useCluster({ bin: OLD });
    const db = await createDatabase(cluster.http, "db");
    await db.write(["kept"]);
    await restartAs(cluster, "node1", TODAY);
    const dir = useDir();
    const first = await joinAsCoordinator(cluster, dir);
    await first.sees(...cluster.nodes);
    expect(await first.require()).toBe("conflict: Flying needs a later release on node2, node3.");

    await cluster.kill("node3");
    await restartAs(cluster, "node2", TODAY);
    await first.sees("node1", "node2");
    expect(await first.require()).toBe("conflict: Flying needs a later release on node3.");

    await cluster.start("node3");
    await first.sees(...cluster.nodes);
    expect(await first.require()).toBe(
      "conflict: Flying needs a later release on a coordinator that is connected to node1, node2, node3.",
    );
    expect(first.catalog.membership.floor).toBeUndefined();

    // Only the catalog remembers that node3 was upgraded.
    await Promise.all([cluster.kill(COORDINATOR), cluster.kill("node3"), first.close()]);
    const second = await joinAsCoordinator(cluster, dir);
    await second.sees("node1", "node2");
    await expect.poll(second.require).toBe("allowed");
    await second.close();

    cluster.bin = OLD;
    await cluster.kill("node1");
    await expectRefusedStart(cluster, "node1", "the data has storage version 3, and this program reads version 2");
    await expect(cluster.start(COORDINATOR, { connected: false, flags: ["--dir", dir] })).rejects.toThrow(
      "the catalog has version 2, and this program reads version 1",
    );
    // These directories have not heard of the floor. node1 calls node2, and node2 calls node3.
    await Promise.all([COORDINATOR, "node3"].map((name) => cluster.start(name, { connected: false })));
    await until(() => cluster.output(COORDINATOR).includes(belowFloor("the coordinator")));
    await until(() => cluster.output("node3").includes(belowFloor("node node3")));

    // The old coordinator's catalog has no floor, and takes it from the nodes.
    await Promise.all([cluster.kill(COORDINATOR), cluster.kill("node3")]);
    cluster.bin = TODAY;
    await cluster.startAll();
    expect(idsOf((await db.changes()).results)).toEqual(["kept"]);
    await Promise.all([cluster.kill(COORDINATOR), cluster.kill("node3")]);
    cluster.bin = OLD;
    await expectRefusedStart(cluster, COORDINATOR, "the catalog has version 2");
    await expectRefusedStart(cluster, "node3", "storage version 3");
  });

  test("access rules that 0.1.0 does not know wait for the upgrade, and then shut it out", async () => {
    const cluster = await useCluster({ nodes: 1, bin: OLD, admin: "root:secret" });
    await createDatabase(cluster.http, "db", { q: 1 });
    const secure = (security) => cluster.http.put("/db/_security", security);
    expect((await secure({ readers: "ann", viewers: 1 })).status).toBe(200);
    await restartAs(cluster, COORDINATOR, TODAY);
    expect((await new Client(cluster.url).get("/db")).status).toBe(401);
    expect(await secure({ viewers: { names: ["ann"] } })).toMatchObject({
      status: 409,
      body: { reason: expect.stringContaining("needs a later release on node1") },
    });
    expect((await secure({ members: { names: ["ann"] } })).status).toBe(200);

    await restartAs(cluster, "node1", TODAY);
    await until(async () => (await secure({ viewers: { names: ["ann"] } })).status === 200);
    await cluster.kill(COORDINATOR);
    cluster.bin = OLD;
    await expectRefusedStart(cluster, COORDINATOR, "the catalog has version 2");
  });

  test("a member that was given up does not hold a feature back", async () => {
    const cluster = await useCluster({ nodes: 2, bin: OLD });
    await restartAs(cluster, "node1", TODAY);
    await Promise.all([cluster.kill(COORDINATOR), cluster.kill("node2")]);
    const { catalog, require, sees } = await joinAsCoordinator(cluster, cluster.dirOf(COORDINATOR));
    await sees("node1");
    expect(await require()).toBe("conflict: Flying needs a later release on node2.");

    await catalog.updateMembership((now) => ({
      ...now,
      members: now.members.map((member) => (member.name === "node2" ? { ...member, state: "gone" } : member)),
    }));
    expect(await require()).toBe("allowed");
  });

  test.skipIf(!hasEtcd("the floor in etcd"))("0.1.0 does not start on an etcd that has a floor", async () => {
    const etcd = await startEtcd();
    onTestFinished(() => etcd.stop());
    const cluster = await useCluster({ nodes: 1, etcd: etcd.url });
    const { require, sees } = await joinAsCoordinator(cluster, useDir());
    await sees("node1");
    expect(await require()).toBe("allowed");

    await cluster.wipe(COORDINATOR);
    cluster.bin = OLD;
    await expectRefusedStart(cluster, COORDINATOR, "Cannot use etcd: the catalog has version 2");
    cluster.bin = TODAY;
    await cluster.start(COORDINATOR);
  });
});
