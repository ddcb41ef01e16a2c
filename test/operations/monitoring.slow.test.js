// Metrics, probes, and the restarts that an orchestrator makes with them.
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Client, COORDINATOR, startCluster, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useDir, usePorts, useProcess } from "../support/fixtures.js";
import { listen } from "../support/live.js";
import { BIN, Process, ROOT, run, shardfeed } from "../support/processes.js";

const ADMIN = "admin:pass";
let cluster;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 3, admin: ADMIN });
});
afterAll(() => cluster?.stop());

const at = (name, auth) => new Client(`http://127.0.0.1:${cluster.portOf(name)}`, { auth });
const untilReady = (name) =>
  until(async () => (await at(name).get("/_ready")).status === 200, { what: `${name} to be ready` });

/** The sum of the series of a metric that have all of `labels`. Fails if there is none. */
async function measure(name, metric, ...labels) {
  const lines = (await at(name, ADMIN).get("/_metrics")).text.split("\n");
  const series = lines.filter(
    (line) => line.split(/[ {]/)[0] === `shardfeed_${metric}` && labels.every((label) => line.includes(label)),
  );
  return series.map((line) => Number(line.split(" ").at(-1))).reduce((a, b) => a + b);
}

test("requests are counted by route from the start, and only credentials show a database's name", async () => {
  const db = await createDatabase(cluster.http, "payroll");
  for (const id of ["alice", "bob", "bob"]) await cluster.http.put(`/payroll/${id}`, {});
  await cluster.http.request("PATCH", "/payroll/_view/alice");
  await listen(cluster.http, "/payroll/_changes", { feed: "continuous" });
  await db.untilReplicated();

  const put = ['route="/:db/:id"', 'method="PUT"'];
  expect(await measure(COORDINATOR, "http_requests_total", ...put, 'status="201"')).toBe(2);
  expect(await measure(COORDINATOR, "http_requests_total", ...put, 'status="409"')).toBe(1);
  expect(await measure(COORDINATOR, "http_request_duration_seconds_bucket", ...put, 'le="+Inf"')).toBe(3);
  expect(await measure(COORDINATOR, "http_requests_total", 'method="other"')).toBe(1);
  expect(await measure(COORDINATOR, "feed_listeners")).toBe(4);
  for (const metric of ["sync_duration_seconds_sum", "disk_used_bytes", "disk_free_bytes", "node_requests_total"]) {
    expect(await measure("node1", metric)).toBeGreaterThan(0);
  }

  const token = (await run(BIN, ["metrics-token"], { env: { SHARDFEED_SECRET: cluster.secret } })).trim();
  for (const [name, path] of [
    [COORDINATOR, "/_metrics"],
    ["node1", "/_metrics"],
    ["node1", "/metrics"],
  ]) {
    const bearing = (bearer) => at(name).request("GET", path, { headers: { authorization: `Bearer ${bearer}` } });
    for (const { headers, text } of [await at(name).get(path), await bearing("wrong")]) {
      expect(headers["content-type"]).toMatch(/^text\/plain; version=0.0.4/);
      expect(text).toMatch(/^process_resident_memory_bytes \d+$/m);
      expect(text).not.toMatch(/payroll|alice/);
    }
    expect((await bearing(token)).text).toContain('database="payroll"');
    expect((await at(name, ADMIN).get(path)).text).toContain('database="payroll"');
  }
  expect((await cluster.http.get("/metrics")).status).toBe(404);
  expect((await at("node3", "admin:guess").get("/metrics")).status).toBe(401);
  expect((await at("node3", "admin:again").get("/metrics")).status).toBe(429);
});

test("a lost node shows as lag and substitutions, and is ready again only once it has caught up", async () => {
  const db = await createDatabase(cluster.http, "lagging", { q: 1, n: 3 });
  await db.write(["first"]);
  await db.untilReplicated();
  const { last_seq: since } = await db.changes();
  const [lost] = await db.nodesOf(since);
  const before = await measure(COORDINATOR, "substitutions_total");
  await cluster.kill(lost);
  await db.write(makeIds("doc", 5000));

  await db.changes({ since, limit: 1 });
  expect(await measure(COORDINATOR, "substitutions_total")).toBe(before + 1);
  expect(await measure(COORDINATOR, "copy_lag_writes", `node="${lost}"`, "lagging")).toBe(5000);
  expect(await measure(COORDINATOR, "node_connected", lost)).toBe(0);

  await cluster.wipe(lost);
  await cluster.start(lost, { connected: false });
  await untilReady(lost);
  const [{ copies }] = Object.values(await db.ranges());
  expect(copies[lost]).toMatchObject({ current: true, high: 5002 });

  expect(await measure(COORDINATOR, "rollbacks_total")).toBe(0);
  await cluster.http.get("/payroll/_changes", { since });
  expect(await measure(COORDINATOR, "rollbacks_total")).toBe(1);
});

test("a rolling restart under writes fails no request, gives no 202, and repeats nothing", async () => {
  await createDatabase(cluster.http, "rolling");
  const reader = await listen(cluster.http, "/rolling/_changes", { feed: "continuous", heartbeat: 1000 });
  const written = [];
  const surprises = [];
  let writing = true;
  const writers = ["a", "b", "c", "d"].map(async (writer) => {
    for (let count = 0; writing; count++) {
      const path = `/rolling/${writer}${count}`;
      const statuses = [(await cluster.http.put(path, {})).status, (await cluster.http.get(path)).status];
      if (statuses.join() !== "201,200") surprises.push([path, statuses]);
      written.push(writer + count);
    }
  });
  const untilMoreWritten = (goal = written.length + 40) => until(() => written.length >= goal);

  try {
    for (const node of cluster.nodes) {
      await untilMoreWritten();
      expect(await cluster.kill(node, "SIGTERM")).toMatchObject({
        code: 0,
        stderr: expect.stringContaining("handed over"),
      });
      await cluster.start(node, { connected: false });
      await untilReady(node);
    }
    await untilMoreWritten();
  } finally {
    writing = false;
    await Promise.all(writers);
  }

  expect(surprises).toEqual([]);
  await reader.untilRows(written.length);
  await cluster.kill(COORDINATOR, "SIGTERM");
  const { last_seq: since } = await reader.ending();
  expect(idsOf(reader.rows.slice(0, -1))).toEqual(written.sort());
  await cluster.start(COORDINATOR);
  expect((await cluster.http.read("/rolling/_changes", { since })).results).toEqual([]);
});

test("a node that waits for a peer to take its writes is alive but not ready", async () => {
  const db = await createDatabase(cluster.http, "stopping", { q: 1, n: 3 });
  await db.write(["first"]);
  const [{ owner }] = Object.values(await db.ranges());
  const slow = cluster.nodes.find((node) => node !== owner);
  cluster.freeze(slow);
  await db.write(["second"]);

  const ended = cluster.kill(owner, "SIGTERM");

  await until(async () => (await at(owner).get("/_ready")).body.reason === "The node is stopping.");
  expect((await at(owner).get("/_live")).status).toBe(200);
  cluster.thaw(slow);
  expect(await ended).toMatchObject({ code: 0 });
});

test("on a cold start the first node becomes ready alone, and a coordinator only with most nodes", async () => {
  await cluster.killAll();
  const check = (name) =>
    new Process(process.execPath, [join(ROOT, "docker/healthcheck.js")], {
      env: { SHARDFEED_HEALTH_PORT: cluster.portOf(name) },
    }).ended();
  await cluster.start("node1", { env: { SHARDFEED_LOG_FORMAT: "text" } });
  expect((await at("node1").get("/_ready")).status).toBe(503);
  await untilReady("node1");

  await cluster.start(COORDINATOR);
  expect((await at(COORDINATOR).get("/_live")).status).toBe(200);
  expect(await Promise.all([COORDINATOR, "node1", "node2"].map(check))).toMatchObject([
    { code: 1 },
    { code: 0 },
    { code: 1 },
  ]);
  await cluster.start("node2");
  await untilReady(COORDINATOR);
  expect((await cluster.kill("node1", "SIGTERM")).stderr).toMatch(/^\S+ INFO {2}node1: handed over$/m);
});

test("with --drain-seconds a coordinator serves on while it says that it is not ready", async () => {
  const [port, node] = await usePorts(2);
  const args = [
    "coordinator",
    "--dir",
    useDir(),
    "--port",
    port,
    "--node",
    `a=127.0.0.1:${node}`,
    "--drain-seconds",
    2,
  ];
  const child = useProcess(shardfeed(args, { env: { SHARDFEED_SECRET: "s", NODE_DEBUG: "esm,module" } }));
  const http = new Client((await child.printed(/listening on (\S+)/))[1]);

  child.signal("SIGTERM");

  await until(async () => (await http.get("/_ready")).body.reason === "The coordinator is stopping.");
  expect(await http.get("/_uuids")).toMatchObject({ status: 200, headers: { connection: "close" } });
  const { code, stderr } = await child.ended();
  expect(code).toBe(0);
  // It was never scraped, so it has not loaded the whole of the metrics library.
  expect([stderr.includes("node_modules/express/"), stderr.includes("node_modules/prom-client/index.js")]).toEqual([
    true,
    false,
  ]);
});
