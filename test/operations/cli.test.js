import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { Client, COORDINATOR, prepareCluster, until } from "../support/cluster.js";
import { createDatabase, idsOf } from "../support/database.js";
import { announcementOf, useCluster, useDir, usePorts, useProcess } from "../support/fixtures.js";
import { isFree, occupy } from "../support/ports.js";
import { BIN, Process, ROOT, run, shardfeed } from "../support/processes.js";

const SECRET = { SHARDFEED_SECRET: "a secret for tests" };
const NODE = "node --name a --dir d --port";
const COORDINATOR_ARGS = "coordinator --dir d --node a=127.0.0.1:$SPARE --port";

async function launch(dir, flags = [], env = {}) {
  const child = useProcess(shardfeed(["cluster", "--dir", dir, "--port", 0, ...flags], { env }));
  const { url, pids } = await announcementOf(child);
  return { child, pids, url, http: new Client(url, { auth: env.SHARDFEED_ADMIN }) };
}

const nodePortsOf = (dir) => JSON.parse(readFileSync(join(dir, "node-ports.json"), "utf8"));
const liveNodes = async (http) => (await http.read("/_membership")).all_nodes.sort();

async function expectRefusal(args, options, pattern) {
  const { code, stdout, stderr } = await useProcess(shardfeed(args, options)).ended();
  expect({ code, stdout, stderr }).toEqual({ code: 1, stdout: "", stderr: expect.stringMatching(/^shardfeed: .+\n$/) });
  expect(stderr).toMatch(pattern);
}

/** Splits a command line, and gives it ports that are ours. */
function argsOf(line, [port, spare]) {
  return line.replace("$PORT", port).replaceAll("$SPARE", spare).split(" ");
}

test("--version and --help", async () => {
  const { version } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  expect(await run(BIN, ["--version"])).toBe(`${version}\n`);
  expect(await run(BIN, ["--help"])).toMatch(/cluster.*node.*coordinator.*SHARDFEED_ADMIN/s);
  for (const command of ["cluster", "node", "coordinator"]) {
    expect(await run(BIN, [command, "--help"])).toMatch(/--dir.*--port.*--host/s);
  }
});

describe("one clear line", () => {
  test.each([
    ["clutser", {}, /unknown command 'clutser'/],
    ["cluster --prot 1", {}, /unknown option '--prot'/],
    ["cluster --port 65536", {}, /--port.*0 to 65535/],
    ["cluster --port 0 --nodes 0", {}, /--nodes.*1 to 32/],
    ["cluster --port 0 --nodes 2.5", {}, /--nodes.*whole number/],
    ["cluster --port 0", { SHARDFEED_ADMIN: "admin" }, /SHARDFEED_ADMIN must be user:password/],
    ["cluster --port 0 --cors-origin *", {}, /Expected an origin/],
    ["cluster --port 0", { SHARDFEED_CORS_ORIGINS: "app.example" }, /SHARDFEED_CORS_ORIGINS is invalid/],
    ["cluster --port 0", { SHARDFEED_ADMIN: "" }, /SHARDFEED_ADMIN must be user:password/],
    ["cluster --port 0", { SHARDFEED_LOG: "loud" }, /SHARDFEED_LOG must be/],
    ["cluster --port 0 --dir file", {}, /Cannot use .*file as a directory/],
    ["node --dir d --port $PORT", SECRET, /--name.*not specified/],
    ["node --name a/b --dir d --port $PORT", SECRET, /--name.*letters/],
    [`${NODE} $PORT`, {}, /SHARDFEED_SECRET/],
    [`${COORDINATOR_ARGS} 0`, {}, /SHARDFEED_SECRET/],
    [`${COORDINATOR_ARGS} 0 --node b`, SECRET, /NAME=HOST:PORT/],
    [`${COORDINATOR_ARGS} 0 --node a=127.0.0.1:$PORT`, SECRET, /of its own/],
  ])("for `%s` with %j", async (line, env, pattern) => {
    const cwd = useDir();
    writeFileSync(join(cwd, "file"), "");
    await expectRefusal(argsOf(line, await usePorts(2)), { cwd, env }, pattern);
  });

  test.each(["cluster --nodes 2 --port", NODE, COORDINATOR_ARGS])("for `%s` that is busy", async (line) => {
    const ports = await usePorts(2);
    onTestFinished(await occupy(ports[0]));
    const pattern = new RegExp(`${ports[0]}.* in use`);
    await expectRefusal(argsOf(`${line} $PORT`, ports), { cwd: useDir(), env: SECRET }, pattern);
  });

  test.each(["cluster --nodes 1 --port", COORDINATOR_ARGS])("for `%s` beyond loopback with no admin", async (line) => {
    const ports = await usePorts(2);
    // With the port held, not even a broken guard can open it to the network.
    onTestFinished(await occupy(ports[0]));
    const args = argsOf(`${line} $PORT --host 0.0.0.0`, ports);
    await expectRefusal(args, { cwd: useDir(), env: SECRET }, /SHARDFEED_ADMIN/);
  });

  test.each(["cluster --nodes 1 --port", NODE, COORDINATOR_ARGS])("for `%s` on a locked directory", async (line) => {
    const [first, second, spare] = await usePorts(3);
    const options = { cwd: useDir(), env: SECRET };
    await useProcess(shardfeed(argsOf(`${line} $PORT`, [first, spare]), options)).printed(/listening/);
    await expectRefusal(argsOf(`${line} $PORT`, [second, spare]), options, /locked|in use/);
  });
});

describe("cluster", () => {
  test.each([
    ["Ctrl-C", "SIGINT", true, { code: 0 }],
    ["SIGTERM", "SIGTERM", false, { code: 0 }],
    ["kill -9", "SIGKILL", false, { signal: "SIGKILL" }],
  ])("leaves no node running after %s, and starts again with its data", async (_, signal, group, exit) => {
    const dir = useDir();
    const { child, http, pids } = await launch(dir);
    expect(await liveNodes(http)).toEqual(["node1", "node2", "node3"]);
    expect(new Set(Object.values(pids)).size).toBe(3);
    await (await createDatabase(http, "db")).write(["kept"]);
    const ports = nodePortsOf(dir);

    child.signal(signal, { group });

    expect(await child.ended()).toMatchObject({ ...exit, stdout: expect.not.stringContaining("start it again") });
    await until(async () => (await Promise.all(ports.map(isFree))).every(Boolean));
    const again = await launch(dir);
    expect(idsOf((await again.http.read("/db/_changes")).results)).toEqual(["kept"]);
    expect(nodePortsOf(dir)).toEqual(ports);
  });

  test("leaves a killed node dead, and prints a command that starts it again", async () => {
    const dir = join(useDir(), "it's a $dir");
    const { child, http, pids } = await launch(dir);
    const secret = readFileSync(join(dir, "secret"), "utf8").trim();
    expect(statSync(join(dir, "secret")).mode & 0o777).toBe(0o600);

    process.kill(pids.node2, "SIGKILL");
    const [, command] = await child.printed(/node2 was killed by SIGKILL.*\n(.+)\n/);
    await (await createDatabase(http, "db")).write(["doc"]);
    expect(await liveNodes(http)).toEqual(["node1", "node3"]);
    expect(existsSync(join(dir, "node2.pid"))).toBe(false);

    useProcess(new Process("sh", ["-c", command], { cwd: "/" }));
    await until(async () => (await liveNodes(http)).includes("node2"));
    expect(child.output).not.toContain(secret);

    child.signal("SIGTERM");
    await child.ended();
    await expectRefusal(["cluster", "--dir", dir, "--port", 0], {}, /node2 did not start: .*(locked|in use)/);
  });

  test("remembers how many nodes it has, and moves one whose port was taken", async () => {
    const dir = useDir();
    const first = await launch(dir, ["--nodes", 2]);
    await (await createDatabase(first.http, "db")).write(["before"]);
    first.child.signal("SIGTERM");
    await first.child.ended();
    await expectRefusal(["cluster", "--dir", dir, "--port", 0, "--nodes", 1], {}, /holds 2 nodes/);
    const [taken, kept] = nodePortsOf(dir);
    onTestFinished(await occupy(taken));

    const { http } = await launch(dir);

    expect(nodePortsOf(dir)).toEqual([expect.toSatisfy((port) => port !== taken), kept]);
    expect((await http.put("/db/after", {})).status).toBe(201);
    expect(idsOf((await http.read("/db/_changes")).results)).toEqual(["after", "before"]);
  });

  test("runs beside another, and takes its admin and secret from the environment", async () => {
    const dir = useDir();
    const [open, guarded] = await Promise.all([
      launch(useDir(), ["--nodes", 1]),
      launch(dir, ["--nodes", 1], { ...SECRET, SHARDFEED_ADMIN: "root:pass:word" }),
    ]);

    expect((await open.http.put("/db")).status).toBe(201);
    expect((await open.http.request("GET", "/db", { headers: { host: "example.test" } })).status).toBeOneOf([400, 403]);
    expect((await new Client(guarded.url).put("/db")).status).toBe(401);
    expect((await new Client(guarded.url, { auth: "root:pass" }).put("/db")).status).toBe(401);
    expect((await guarded.http.put("/db")).status).toBe(201);
    expect(existsSync(join(dir, "secret"))).toBe(false);
  });
});

describe("node and coordinator", () => {
  test("start in any order, and a node with another secret is not let in", async () => {
    const cluster = await prepareCluster({ nodes: 2 });
    onTestFinished(() => cluster.stop());
    await cluster.start("node1", { env: SECRET });
    await cluster.start(COORDINATOR, { connected: false });
    await cluster.start("node2", { connected: false });

    await until(() => /secret/i.test(cluster.output()));
    await cluster.untilLive(["node2"]);
    await cluster.restart("node1");
    expect(await liveNodes(cluster.http)).toEqual(["node1", "node2"]);
  });

  test.each(["SIGINT", "SIGTERM"])("exit with 0 on %s, even with a longpoll open", async (signal) => {
    const cluster = await useCluster({ nodes: 1 });
    await createDatabase(cluster.http, "db");
    const waiting = await cluster.http.open("GET", "/db/_changes?feed=longpoll&heartbeat=50");
    waiting.resume();

    expect(await cluster.killAll(signal)).toMatchObject([{ code: 0 }, { code: 0 }]);
  });

  test("a node does not load the HTTP layer", async () => {
    const [port] = await usePorts(1);
    const env = { ...SECRET, NODE_DEBUG: "esm" };
    const child = useProcess(shardfeed([...NODE.split(" "), port], { cwd: useDir(), env }));
    await child.printed(/listening/);

    expect(child.stderr).toContain("packages/node/dist");
    expect(child.stderr).not.toMatch(/node_modules\/express\/|packages\/(coordinator|http)\/dist/);
  });
});
