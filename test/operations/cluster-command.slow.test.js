// `shardfeed cluster`, which runs a coordinator and its nodes on one machine.
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { Client, until } from "../support/cluster.js";
import { createDatabase, idsOf } from "../support/database.js";
import { announcementOf, useDir, useProcess } from "../support/fixtures.js";
import { isFree, occupy } from "../support/ports.js";
import { Process, shardfeed } from "../support/processes.js";

import { expectRefusal } from "./refusal.js";

const SECRET = { SHARDFEED_SECRET: "a secret for tests" };

async function launch(dir, flags = [], env = {}) {
  const child = useProcess(shardfeed(["cluster", "--dir", dir, "--port", 0, ...flags], { env }));
  const { url, pids } = await announcementOf(child);
  return { child, pids, url, http: new Client(url, { auth: env.SHARDFEED_ADMIN }) };
}

const nodePortsOf = (dir) => JSON.parse(readFileSync(join(dir, "node-ports.json"), "utf8"));
const liveNodes = async (http) => (await http.read("/_membership")).all_nodes.sort();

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
