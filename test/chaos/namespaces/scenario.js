// Grows and shrinks a cluster under writes and partitions. main.js runs this in the hub's namespace.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { Client } from "../../support/client.js";
import { copiesOf } from "../../support/members.js";
import { BIN, makeTempDir, Process, removeTempDir, run } from "../../support/processes.js";
import { until } from "../../support/until.js";
import { startTraffic } from "../traffic.js";
import { TABLE_HEAD, tableRow } from "../verdict.js";
import { addressOf, COORDINATOR, Network, NODES } from "./network.js";

const [NODE_PORT, HTTP_PORT] = [7000, 5984];
const [OLD, NEW] = [NODES.slice(0, 3), NODES.slice(3)];
const COMMAND_MS_MAX = 180_000;
const WRITES_PER_STEP = 500;
/** A cut takes 1.5 s to notice. The writes that it catches, and that alone may repeat, are in flight after this long. */
const STUCK_MS = 1000;

if (!process.argv[2]) throw new Error("Run main.js, which makes the namespaces");
const network = new Network(process.argv[2]);
const dir = makeTempDir();
const url = `http://${addressOf(COORDINATOR)}:${HTTP_PORT}`;
const admin = `admin:${randomBytes(16).toString("hex")}`;
const env = { SHARDFEED_SECRET: randomBytes(16).toString("hex"), SHARDFEED_ADMIN: admin, SHARDFEED_URL: url };
const http = new Client(url, { auth: admin });
const processes = [];

const named = (node) => `${node}=${addressOf(node)}:${NODE_PORT}`;
const allBut = (node) => NODES.filter((other) => other !== node);
const untilStatus = (what, holds) => until(async () => [await http.read("/_cluster")].find(holds), { what });
const isLive = (status, node) => status.nodes.some(({ name, live }) => name === node && live);

function start(host, ...args) {
  const command = [process.execPath, BIN, ...args, "--dir", join(dir, host), "--host", addressOf(host)];
  const child = new Process("ip", network.on(host, ...command.map(String)), { env });
  processes.push(child);
  return child.printed(/is listening on/);
}

async function nodes(...args) {
  console.log(`shardfeed nodes ${args.join(" ")}`);
  return JSON.parse(await run(process.execPath, [BIN, "nodes", ...args, "--json"], { env, timeoutMs: COMMAND_MS_MAX }));
}

/** Writes go on during the partition, which lasts until the moves are seen to wait. */
async function partition({ trial, writers }, node, others, isFelt) {
  console.log(`Cutting ${node} off from ${others.join(", ")}`);
  network.cut(node, others);
  const stuckAt = performance.now() + STUCK_MS;
  trial.ledger.kills.push({ from: stuckAt, to: stuckAt });
  const { waiting_for } = await untilStatus("the partition to be felt", isFelt);
  await writers.progress(WRITES_PER_STEP);
  console.log(`  ${waiting_for ? `The moves wait for ${waiting_for}` : "It is not live"}. Healing`);
  network.heal(node);
}

async function scenario() {
  await Promise.all([
    start(COORDINATOR, "coordinator", "--port", HTTP_PORT, ...OLD.flatMap((node) => ["--node", named(node)])),
    ...NODES.map((node) => start(node, "node", "--name", node, "--port", NODE_PORT)),
  ]);
  await untilStatus("the first nodes", (status) => OLD.every((node) => isLive(status, node)));
  const traffic = await startTraffic({ http, nodes: NODES }, { q: 8, seed: 10_000 });

  await nodes("add", ...NEW.map(named), "--rebalance", "--no-wait");
  // Isolate a node that takes part in the current move and owns some ranges.
  const { move } = await untilStatus("a move", (status) => status.move);
  const isStalled = (status) => status.waiting_for && !isLive(status, move.from);
  await partition(traffic, move.from, [COORDINATOR, ...allBut(move.from)], isStalled);
  assert.deepEqual(Object.values(copiesOf(await nodes("wait"))), [4, 4, 4, 4, 4, 4]);

  // Cut a node that is to receive copies off from the other nodes, but not from the coordinator.
  const removal = partition(traffic, "node5", allBut("node5"), (status) => status.waiting_for);
  await Promise.all([removal, nodes("remove", ...OLD, "--no-wait")]);
  assert.deepEqual(copiesOf(await nodes("wait")), { node4: 8, node5: 8, node6: 8 });
  await traffic.writers.progress(WRITES_PER_STEP);

  const results = Object.entries(await traffic.finish({ repeats: "in flight" }));
  console.log(TABLE_HEAD);
  for (const [reader, result] of results) console.log(tableRow(reader, result, result.breaches));
  assert.deepEqual(
    results.flatMap(([, { breaches }]) => breaches),
    [],
  );
}

try {
  await scenario();
  console.log("Passed");
} catch (error) {
  console.error(error, ...processes.map(({ output }) => `\n---\n${output.slice(-1500)}`));
  process.exitCode = 1;
}
await Promise.all(processes.map((child) => child.destroy()));
removeTempDir(dir);
// After a failure the writers are still running, and would keep the process alive.
process.exit();
