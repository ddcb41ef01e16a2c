// Scenarios in which no process dies, but a disk, a clock or a processor misbehaves. scenarios.js explains the form.
import { setTimeout as sleep } from "node:timers/promises";
import { cpuSecondsOf } from "../bench/proc.js";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase } from "../support/database.js";
import { startMachines } from "../support/machines.js";
import { startHalfBlindCoordinator } from "../support/second-coordinator.js";
import { handOver } from "./handovers.js";
import { DB } from "./trial.js";

const STALL_MS_MAX = 3000;
const SLOW_SYNC_MS = 5000;
const PAUSE_MS = 5000;
const DAY_MS = 86_400_000;

const medianOf = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];
const latencyOf = (writes) => medianOf(writes.map(({ sentAt, answeredAt }) => answeredAt - sentAt));
const ms = (time) => `${time.toFixed(1)} ms`;

async function branchesOf({ http }, path) {
  const { ranges } = await http.read(`${path}/_ranges`);
  return Object.values(ranges).reduce((count, range) => count + range.failover_log.length, 0);
}

async function timed(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

async function underWrites({ reader, writers, documents }) {
  await reader.read();
  reader.tail();
  writers.start();
  await writers.progress(documents / 2);
}

async function recover({ cluster }, node) {
  cluster.machines.mendDisk(node);
  await until(async () => (await cluster.machines.get(node, "/_ready")).status === 200, { timeoutMs: 90_000 });
}

async function hungDisk(stage) {
  const { trial, writers, documents, freezeMs } = stage;
  const { machines } = trial.cluster;
  await underWrites(stage);
  machines.hangDisk("node1");
  await sleep(freezeMs);
  trial.expect((await machines.get("node1", "/_ready")).status === 503, "node1 stayed ready");
  trial.expect((await machines.metric("node1", "disk_stalled")) === 1, "node1's metrics do not say why");
  await recover(trial, "node1");
  await writers.progress(documents / 5);
}

async function slowDisk(stage) {
  const { trial, writers, documents } = stage;
  const { machines, http } = trial.cluster;
  await underWrites(stage);
  const create = async (name) =>
    medianOf([
      await timed(() => createDatabase(http, `${name}1`)),
      await timed(() => createDatabase(http, `${name}2`)),
      await timed(() => createDatabase(http, `${name}3`)),
    ]);
  const [healthy, healthyCreate] = [latencyOf(await writers.progress(documents)), await create("healthy")];
  machines.slowDisk("node1", SLOW_SYNC_MS);
  await sleep(STALL_MS_MAX);
  const [slow, slowCreate] = [latencyOf(await writers.progress(documents)), await create("slow")];
  trial.note(
    `a write took ${ms(slow)} against ${ms(healthy)}, and a new database ${ms(slowCreate)} against ${ms(healthyCreate)}`,
  );
  trial.expect(slow <= 2 * healthy, "writes took over twice as long");
  trial.expect(slowCreate < SLOW_SYNC_MS / 5, "creating a database waited for the slow disk");
  await recover(trial, "node1");
}

async function hungRace({ trial, reader, writers }) {
  const { machines } = trial.cluster;
  const outcomes = [];
  const raceUntil = async (isOver) => {
    let over = false;
    const ending = isOver.finally(() => {
      over = true;
    });
    while (!over) outcomes.push((await writers.race()).filter((status) => status !== 409).join());
    await ending;
  };
  await reader.read();
  reader.tail();
  machines.hangDisk("node1");
  await raceUntil(sleep(STALL_MS_MAX));
  await raceUntil(recover(trial, "node1").then(() => sleep(1000)));
  trial.note(`${outcomes.length} races`);
  trial.expect(
    outcomes.every((outcome) => outcome === "201"),
    "a race did not have exactly one winner",
  );
}

async function allSlow(stage) {
  const { trial, writers, short } = stage;
  const { cluster } = trial;
  await underWrites(stage);
  const branches = await branchesOf(cluster, DB);
  for (const node of trial.nodes) cluster.machines.slowDisk(node, short ? 2000 : SLOW_SYNC_MS);
  await createDatabase(cluster.http, "other");
  await writers.progress(16);
  for (const node of trial.nodes)
    trial.expect((await cluster.machines.get(node, "/_ready")).status === 200, `${node} was not ready`);
  trial.expect(!cluster.output().includes("stalled"), "a node reported a stalled disk");
  trial.expect((await branchesOf(cluster, DB)) === branches, "a range changed hands");
  for (const node of trial.nodes) cluster.machines.mendDisk(node);
}

async function paused(stage) {
  const { trial, writers, documents } = stage;
  await underWrites(stage);
  trial.freeze(COORDINATOR);
  await sleep(PAUSE_MS);
  trial.cluster.thaw(COORDINATOR);
  await writers.progress(documents / 5);
}

/** Every node runs for a twentieth of the time, so a sandbox takes many seconds to start. */
async function starved({ trial, cities, short }) {
  const { cluster } = trial;
  const db = await createDatabase(cluster.http, "filtered");
  await db.write([
    { _id: "_design/app", filters: { odd: "function (doc) { return doc.n % 2; }" } },
    { _id: "one", n: 1 },
  ]);
  // No node is healthy while all are starved, so a write may rightly get 202, which the load would take for a failure.
  await cities.pause();
  let answer;
  const asking = cluster.http.get("/filtered/_changes", { filter: "app/odd" }).then((response) => {
    answer = response;
  });
  const deadline = performance.now() + (short ? 7000 : 20_000);
  const tookMs = await timed(async () => {
    while (!answer && performance.now() < deadline) {
      for (const node of trial.nodes) cluster.freeze(node);
      await sleep(475);
      for (const node of trial.nodes) cluster.thaw(node);
      await sleep(25);
    }
    await asking;
  });
  await cluster.untilLive();
  await db.untilReplicated();
  cities.paused = false;
  await sleep(1000);
  trial.note(`the filter answered ${answer.status} after ${(tookMs / 1000).toFixed(1)} s`);
  trial.expect([200, 429, 503].includes(answer.status), `the filter answered ${answer.status}: ${answer.text}`);
}

async function restarts(stage) {
  const { trial, writers, documents, short } = stage;
  const { cluster } = trial;
  await underWrites(stage);
  for (let turn = 0; turn < (short ? 3 : 15); turn++) {
    const node = trial.nodes[turn % trial.nodes.length];
    await cluster.kill(node, "SIGTERM");
    await trial.revive(node);
    await writers.progress(documents / 5);
  }
  trial.expect(!cluster.output().includes('"level":"error"'), "a process logged an error");
  trial.expect(
    (await cluster.http.post(`${DB}/_trim`, { through: "2020-01-01T00:00:00Z" })).status === 200,
    "a trim failed",
  );
}

async function handovers({ trial }) {
  const { cluster } = trial;
  for (const name of ["young", "old"]) await createDatabase(cluster.http, name, { q: 1, n: 3 });
  await cluster.http.put("/old/_revs_limit", "10");
  await handOver(cluster, "old", 2000);
  const pids = cluster.names.map((name) => cluster.processOf(name).pid);
  const seconds = { young: 0, old: 0 };
  const [rounds, puts] = [10, 250];
  // The first round only warms the processes up. A listener is woken by each write, so that feeds count too.
  for (let round = 0; round <= rounds; round++) {
    for (const name of Object.keys(seconds)) {
      const listener = await cluster.http.open("GET", `/${name}/_changes`, {
        query: { feed: "continuous", since: "now" },
      });
      listener.on("error", () => {}).resume();
      const before = cpuSecondsOf(pids);
      for (let put = 0; put < puts; put++)
        trial.expect((await cluster.http.put(`/${name}/${round}-${put}`, {})).status === 201, "a PUT failed");
      if (round > 0) seconds[name] += cpuSecondsOf(pids) - before;
      listener.destroy();
    }
  }
  const ratio = seconds.old / seconds.young;
  trial.note(`at ${await branchesOf(cluster, "/old")} branches a PUT cost ${ratio.toFixed(2)} times the CPU`);
  trial.expect(ratio <= 1.5, "a PUT cost over 1.5 times the CPU");
}

async function disagreeing({ trial, freezeMs }) {
  const { cluster } = trial;
  await (await createDatabase(cluster.http, "torn", { q: 3, n: 3 })).write(["a", "b", "c", "d", "e", "f", "g", "h"]);
  const second = await startHalfBlindCoordinator(cluster);
  try {
    const before = await branchesOf(cluster, "/torn");
    let writes = 0;
    for (const deadline = performance.now() + freezeMs; performance.now() < deadline; writes++) {
      const [http, path] = [writes % 2 === 0 ? second.http : cluster.http, `/torn/${"abcdefgh"[(writes >> 1) % 8]}`];
      trial.expect((await http.put(path, await http.read(path))).status === 201, "an update failed");
    }
    const added = (await branchesOf(cluster, "/torn")) - before;
    trial.note(`${writes} updates through two coordinators in turn added ${added} branches`);
    trial.expect(added <= 6, "the coordinators fought over a range");
  } finally {
    await second.stop();
  }
}

async function skew({ trial }) {
  const { http, machines } = trial.cluster;
  const keepMs = 4000;
  const db = await createDatabase(http, "retained", { q: 3, n: 3 });
  await http.put("/retained/_retention", { tombstones: keepMs / 1000 });
  const kept = [];
  for (const [name, aheadMs] of [
    ["node1", DAY_MS],
    [COORDINATOR, 60_000],
  ]) {
    const ids = [..."abcdefgh"].map((letter) => `${name}-${letter}`);
    await db.write(ids);
    machines.setClock(name, aheadMs);
    const keptMs = await timed(async () => {
      await db.remove(ids);
      await until(async () => (await http.read("/retained")).doc_del_count === 0);
    });
    trial.expect(keptMs >= keepMs, `tombstones were trimmed early while ${name} was ahead`);
    trial.expect((await machines.metric(name, "clock_skew_seconds")) > 50, `${name} did not report its skew`);
    machines.setClock(name, 0);
    kept.push(`${(keptMs / 1000).toFixed(1)} s`);
  }
  trial.note(`with a retention of ${keepMs / 1000} s, tombstones were kept for ${kept.join(" and ")}`);
}

/** One fault after another, for as long as it takes to load the whole data set. */
async function wholeLoad(stage) {
  const { trial, cities } = stage;
  const { machines } = trial.cluster;
  cities.batch = 500;
  await underWrites(stage);
  for (let turn = 0; !cities.isWhole && trial.problems.length === 0; turn++) {
    const node = trial.nodes[turn % trial.nodes.length];
    if (turn % 2 === 0) machines.hangDisk(node);
    else machines.slowDisk(node, SLOW_SYNC_MS);
    await sleep(PAUSE_MS);
    await recover(trial, node);
    await trial.untilRepaired();
  }
}

const withDisks = () => startMachines({ disks: true });

export const HALF_ALIVE_SCENARIOS = [
  { name: "hung-disk", start: withDisks, play: hungDisk, bounds: { stallMs: STALL_MS_MAX } },
  { name: "slow-disk", start: withDisks, play: slowDisk, bounds: { stallMs: STALL_MS_MAX }, long: true },
  { name: "hung-race", start: withDisks, play: hungRace, bounds: { stallMs: STALL_MS_MAX } },
  { name: "all-slow", start: withDisks, play: allSlow, long: true },
  { name: "paused", play: paused, long: true },
  { name: "starved", play: starved, long: true },
  { name: "restarts", play: restarts, long: true },
  { name: "handovers", play: handovers, long: true },
  { name: "disagreeing", play: disagreeing, long: true },
  { name: "skew", start: () => startMachines({ clocks: true }), play: skew, long: true },
  { name: "whole-load", start: withDisks, play: wholeLoad, bounds: { stallMs: STALL_MS_MAX }, long: true },
];
