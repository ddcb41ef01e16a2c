// TLS towards clients and between the processes, and the messages that explain a wrong set-up.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { request } from "node:https";
import { connect } from "node:net";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { text as readText } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { makeAuthority } from "../support/certificates.js";
import { Client, COORDINATOR, prepareCluster, until } from "../support/cluster.js";
import { announcementOf, stopAfterTest, useDir, usePorts, useProcess } from "../support/fixtures.js";
import { makeTempDir, ROOT, removeTempDir, run, shardfeed } from "../support/processes.js";
import { hasProgram } from "../support/programs.js";

const ADMIN = "admin:pass";
const HAS_IPV6 = Object.values(networkInterfaces())
  .flat()
  .some(({ address }) => address === "::1");

describe.runIf(hasProgram("openssl", "the tests of TLS", "version"))("TLS", () => {
  let dir;
  let authority;
  let good;
  beforeAll(() => {
    dir = makeTempDir();
    authority = makeAuthority(dir, "authority");
    good = authority.issue("good");
  });
  afterAll(() => removeTempDir(dir));

  async function open(url, method = "GET", body = undefined) {
    const options = {
      method,
      ca: authority.pem,
      auth: ADMIN,
      agent: false,
      headers: { "content-type": "application/json" },
    };
    return (await once(request(url, options).end(body && JSON.stringify(body)), "response"))[0];
  }

  async function ask(...args) {
    const response = await open(...args);
    return { status: response.statusCode, headers: response.headers, body: JSON.parse(await readText(response)) };
  }

  test("serves clients and joins the processes", async () => {
    const cluster = stopAfterTest(await prepareCluster({ nodes: 2, admin: ADMIN, env: good }));
    await Promise.all(cluster.names.map((name) => cluster.start(name, { connected: false })));
    const [, url] = await cluster.processOf(COORDINATOR).printed(/listening on (https:\S+)/);
    await until(async () => (await ask(`${url}/_membership`)).body.all_nodes.length === 2);
    await ask(`${url}/db?q=1&n=2`, "PUT");

    // Many TLS records arrive with the first request of a connection, and both nodes must hold the write.
    const text = Array.from({ length: 100_000 }, (_, index) => index).join();
    expect((await ask(`${url}/db/doc?w=2`, "PUT", { text })).status).toBe(201);
    expect((await ask(`${url}/db/doc`)).body.text === text).toBe(true);
    const { headers } = await ask(`${url}/_session`, "POST", { name: "admin", password: "pass" });
    expect(headers["set-cookie"][0]).toMatch(/; Secure/);
    expect(await new Client(cluster.url).get("/")).toMatchObject({
      status: 400,
      body: { reason: expect.stringMatching(/use https/) },
    });
    for (const name of [COORDINATOR, "node1"]) {
      await run(process.execPath, [join(ROOT, "docker/healthcheck.js")], {
        env: { SHARDFEED_HEALTH_PORT: cluster.portOf(name) },
      });
    }
    expect(cluster.output()).not.toMatch(/refused|"error"/);

    // Neither a feed nor a caller that stalls in its handshake holds up the end.
    const feed = await open(`${url}/db/_changes?feed=continuous&since=now`);
    for (const name of cluster.names) {
      const stalled = connect(cluster.portOf(name), "127.0.0.1").on("error", () => {});
      await new Promise((written) => stalled.write(Buffer.from([0x16]), written));
    }
    expect(await cluster.killAll("SIGTERM")).toMatchObject([{ code: 0 }, { code: 0 }, { code: 0 }]);
    expect(JSON.parse(await readText(feed))).toHaveProperty("last_seq");
  });

  test("names what is wrong with a node: no TLS, a foreign certificate, or another host's", async () => {
    const cluster = stopAfterTest(await prepareCluster({ nodes: 4 }));
    const envs = {
      [COORDINATOR]: { SHARDFEED_TLS_CA: authority.file },
      node1: good,
      node2: {},
      node3: makeAuthority(dir, "stranger").issue("foreign"),
      node4: authority.issue("elsewhere", "DNS:elsewhere.example"),
    };
    await Promise.all(cluster.names.map((name) => cluster.start(name, { connected: false, env: envs[name] })));
    const logged = (name, pattern) =>
      until(() => pattern.test(cluster.output(name)), { what: `${name} to log ${pattern}` });

    await logged(COORDINATOR, /"node2".*it does not use TLS/);
    await logged(COORDINATOR, /"node3".*certificate is not trusted: unable to verify/);
    await logged(COORDINATOR, /"node4".*certificate is not trusted: .*does not match/);
    await logged("node2", /the caller uses TLS, and this process does not/);
    await cluster.untilLive(["node1"]);
    const { status, body } = await new Client(`http://127.0.0.1:${cluster.portOf("node2")}`).get("/_ready");
    expect([status, body.reason]).toEqual([503, expect.stringMatching(/being refused/)]);
    for (const node of ["node3", "node4"]) await logged(node, /may not trust this certificate/);

    await cluster.kill(COORDINATOR);
    await cluster.start(COORDINATOR, { connected: false });
    await logged(COORDINATOR, /"node1".*it uses TLS, and this process does not/);
    await cluster.untilLive(["node2"]);
  });

  test("`cluster` takes a certificate for its clients", async () => {
    const env = { ...good, SHARDFEED_ADMIN: ADMIN };
    const { url } = await announcementOf(
      useProcess(shardfeed(["cluster", "--dir", useDir(), "--port", 0, "--nodes", 1], { env })),
    );
    expect((await ask(`${url}/db`, "PUT")).status).toBe(201);
  });

  test.skipIf(!HAS_IPV6)("works over IPv6", async () => {
    const [node, port] = await usePorts(2);
    const options = { cwd: useDir(), env: { SHARDFEED_SECRET: "s", SHARDFEED_ADMIN: ADMIN } };
    const tls = `--tls-cert ${good.SHARDFEED_TLS_CERT} --tls-key ${good.SHARDFEED_TLS_KEY} --tls-ca ${authority.file}`;
    const start = (line) => useProcess(shardfeed(`${line} ${tls}`.split(" "), options)).printed(/listening on (\S+)/);
    const [[, url]] = await Promise.all([
      start(`coordinator --dir c --host ::1 --port ${port} --node a=[::1]:${node}`),
      start(`node --name a --dir a --host [::1] --port ${node}`),
    ]);
    await until(async () => (await ask(`${url}/_ready`)).status === 200);
    expect((await ask(`${url}/db`, "PUT")).status).toBe(201);
  });

  test.each([
    [/go together/, () => ({ SHARDFEED_TLS_KEY: undefined })],
    [/not the key of/, () => ({ SHARDFEED_TLS_KEY: join(dir, "authority.key") })],
    [/Cannot read the file of --tls-key: no such file/, () => ({ SHARDFEED_TLS_KEY: "-----BEGIN hush" })],
    [/--tls-ca holds no PEM certificate/, () => ({ SHARDFEED_TLS_CA: join(dir, "junk") })],
    [/SHARDFEED_TLS_CERT.*empty/, () => ({ SHARDFEED_TLS_CERT: "" })],
  ])("refuses to start, and says %s", async (pattern, change) => {
    writeFileSync(join(dir, "junk"), "junk");
    const [port] = await usePorts(1);
    const env = { SHARDFEED_SECRET: "s", ...good, ...change() };
    const { code, stderr } = await useProcess(
      shardfeed(["node", "--name", "a", "--dir", useDir(), "--port", port], { env }),
    ).ended();
    expect([code, stderr]).toEqual([1, expect.stringMatching(/^shardfeed: .+\n$/)]);
    expect(stderr).toMatch(pattern);
    expect(stderr).not.toContain("hush");
  });
});
