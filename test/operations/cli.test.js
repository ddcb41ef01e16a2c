// The command line of the servers: help, refusals to start, and stopping on a signal.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { COORDINATOR, prepareCluster, until } from "../support/cluster.js";
import { createDatabase } from "../support/database.js";
import { stopAfterTest, useCluster, useDir, usePorts, useProcess } from "../support/fixtures.js";
import { occupy } from "../support/ports.js";
import { BIN, ROOT, run, shardfeed } from "../support/processes.js";
import { expectRefusal } from "./refusal.js";

const SECRET = { SHARDFEED_SECRET: "a secret for tests" };
const NODE = "node --name a --dir d --port";
const COORDINATOR_ARGS = "coordinator --dir d --node a=127.0.0.1:$SPARE --port";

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

describe("node and coordinator", () => {
  test("start in any order, and a node with another secret is not let in", async () => {
    const cluster = stopAfterTest(await prepareCluster({ nodes: 2 }));
    await cluster.start("node1", { env: SECRET });
    await cluster.start(COORDINATOR, { connected: false });
    await cluster.start("node2", { connected: false });

    await until(() => /secret/i.test(cluster.output()));
    await cluster.untilLive(["node2"]);
    await cluster.restart("node1");
    expect((await cluster.http.read("/_membership")).all_nodes.sort()).toEqual(["node1", "node2"]);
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
