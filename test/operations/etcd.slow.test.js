// Coordinators that share a catalog in a real etcd.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFailed, onTestFinished, test } from "vitest";
import { Client, COORDINATOR, prepareCluster, startCluster, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { hasEtcd, startEtcd } from "../support/etcd.js";
import { useDir, useProcess } from "../support/fixtures.js";
import { shardfeed } from "../support/processes.js";

const HAS_ETCD = hasEtcd("several coordinators");
const SECOND = "coordinator2";
const ADMIN = "admin:secret";
const statusesOf = async (requests) => (await Promise.all(requests)).map(({ status }) => status).sort();

async function signIn(http, name, password) {
  const { headers } = await new Client(http.url).post("/_session", { name, password });
  return { headers: { cookie: headers["set-cookie"][0].split(";")[0] } };
}

describe.skipIf(!HAS_ETCD)("two coordinators", () => {
  let etcd;
  let cluster;
  let one;
  let two;
  beforeAll(async () => {
    etcd = await startEtcd();
    cluster = await startCluster({ coordinators: 2, etcd: etcd.url, admin: ADMIN });
    [one, two] = cluster.coordinators.map((name) => cluster.httpOf(name));
  });
  afterAll(() => Promise.all([cluster?.stop(), etcd?.stop()]));

  /** Each round has the two change places. */
  const rounds = (count) => Array.from({ length: count }, (_, at) => (at % 2 ? [at, one, two] : [at, two, one]));
  const untilChangeable = (http, name) => until(async () => (await http.put(`/${name}`)).status !== 503);

  test("share the uuid, cookies and tokens, and a client reads its writes through either", async () => {
    expect((await two.read("/")).uuid).toBe((await one.read("/")).uuid);
    const session = await signIn(one, "admin", "secret");
    expect((await new Client(two.url).request("GET", "/_all_dbs", session)).status).toBe(200);

    await createDatabase(one, "shared");
    let since = 0;
    for (const [round, writer, reader] of rounds(30)) {
      const { status, body } = await writer.put(`/shared/doc${round}`, {});
      expect(status).toBe(201);
      const [doc, page] = await Promise.all([
        reader.read(`/shared/doc${round}`),
        reader.read("/shared/_changes", { since }),
      ]);
      expect([doc._rev, idsOf(page.results), page.rollback]).toEqual([body.rev, [body.id], undefined]);
      since = page.last_seq;
    }

    const waiting = two.read("/shared/_changes", { feed: "longpoll", since });
    await one.put("/shared/last", {});
    expect(idsOf((await waiting).results)).toEqual(["last"]);
  });

  test("a database that is created, closed or deleted through one is so at once through the other", async () => {
    for (const [, writer, reader] of rounds(6)) {
      const stranger = new Client(reader.url);
      await createDatabase(writer, "brief", { q: 1 });
      expect((await reader.put("/brief/doc", {})).status).toBe(201);
      await writer.put("/brief/_security", { members: { names: [], roles: [] } });
      expect((await stranger.get("/brief/doc")).status).toBe(200);
      await writer.put("/brief/_security", { members: { names: ["ann"] } });
      expect((await stranger.get("/brief/doc")).status).toBe(401);
      await writer.delete("/brief");
      expect(await statusesOf([reader.get("/brief/_security"), reader.get("/brief/doc")])).toEqual([404, 404]);
    }
  });

  test("of racing creates one gets 412, of racing updates one 409, and of racing deletions one 404", async () => {
    for (const [round, ...both] of rounds(8)) {
      const path = `/race${round}`;
      expect(await statusesOf(both.map((http) => http.put(path, undefined, { q: 1 })))).toEqual([201, 412]);
      expect(await statusesOf(both.map((http, by) => http.put(`${path}/doc`, { by })))).toEqual([201, 409]);
      const { _rev } = await one.read(`${path}/doc`);
      expect(await statusesOf(both.map((http, by) => http.put(`${path}/doc`, { _rev, by })))).toEqual([201, 409]);
      expect(await statusesOf(both.map((http) => http.delete(path)))).toEqual([200, 404]);
    }
  });

  test("with etcd down, documents and feeds go on, also after a restart, and the catalog cannot change", async () => {
    const db = await createDatabase(one, "outage");
    await db.write(["before"]);
    const { last_seq } = await two.read("/outage/_changes");
    await etcd.kill();
    await cluster.kill(SECOND);
    await cluster.start(SECOND, { given: [] });

    for (const [index, http] of [one, two].entries()) {
      expect((await http.put(`/outage/during${index}`, {})).status).toBe(201);
      const changes = [http.put("/other"), http.delete("/outage"), http.put("/outage/_revs_limit", 5)];
      expect(await statusesOf(changes)).toEqual([503, 503, 503]);
    }
    expect(idsOf((await two.read("/outage/_changes", { since: last_seq })).results)).toEqual(["during0", "during1"]);

    await etcd.start();
    await untilChangeable(two, "after");
    await until(async () => (await one.get("/after")).status === 200);
  });

  test("an etcd from an old backup loses and brings back nothing, even if only the nodes know better", async () => {
    for (const name of ["deleted", "reused"]) await (await createDatabase(one, name)).write(["old"]);
    const restore = await etcd.backUp();
    await untilChangeable(one, "created");
    await one.put("/created/doc", {});
    for (const name of ["deleted", "reused"]) await one.delete(`/${name}`);
    await (await createDatabase(one, "reused")).write(["new"]);
    await one.put("/shared/_revs_limit", 7);
    const paths = ["/", "/_all_dbs", "/created/doc", "/reused/_all_docs", "/shared/_revs_limit"];
    const describe = (http) => Promise.all(paths.map((path) => http.read(path)));
    const before = await describe(one);

    await Promise.all([restore(), ...cluster.coordinators.map((name) => cluster.wipe(name))]);
    await etcd.start();
    await cluster.startAll();

    expect([await describe(one), await describe(two)]).toEqual([before, before]);
  });
});

test.skipIf(!HAS_ETCD)("an embedded catalog moves to an etcd with TLS and authentication", async () => {
  const password = "open-sesame";
  const [etcd, cluster] = await Promise.all([
    startEtcd({ tls: true, flags: ["--bcrypt-cost=4"] }),
    prepareCluster({ nodes: 1, coordinators: 2, admin: ADMIN, env: { SHARDFEED_LOG: "debug" } }),
  ]);
  onTestFailed(() => console.error(cluster.output()));
  onTestFinished(() => Promise.all([cluster.stop(), etcd.stop()]));
  await Promise.all([etcd.requireUser("feed", password, "/ours"), cluster.start("node1")]);
  await cluster.start(COORDINATOR);
  const db = await createDatabase(cluster.http, "db");
  await db.write(makeIds("doc", 10));
  const { results } = await db.changes();
  const { uuid } = await cluster.http.read("/");
  const session = await signIn(cluster.http, "admin", "secret");
  await cluster.kill(COORDINATOR, "SIGTERM");

  const userFile = join(cluster.dir, "user");
  writeFileSync(userFile, `feed:${password}\n`);
  const flags = [
    "--etcd-prefix",
    "/ours",
    ...Object.entries(etcd.files).flatMap(([name, path]) => [`--etcd-${name}`, path]),
  ];
  cluster.etcd = etcd.url;
  const mistaken = cluster.start(COORDINATOR, { flags, env: { SHARDFEED_ETCD_USER: `feed:${password}!` } });
  await expect(mistaken).rejects.toThrow(/Cannot use etcd: .*authentication failed/);
  await cluster.start(COORDINATOR, { flags, env: { SHARDFEED_ETCD_USER: `feed:${password}` } });
  await cluster.start(SECOND, { flags, given: [], env: { SHARDFEED_ETCD_USER_FILE: userFile } });

  const second = cluster.httpOf(SECOND);
  expect((await second.read("/")).uuid).toBe(uuid);
  const rest = await new Client(second.url).request("GET", "/db/_changes", {
    ...session,
    query: { since: results[3].seq },
  });
  expect(idsOf(rest.body.results)).toEqual(idsOf(results.slice(4)));
  await createDatabase(second, "later");
  expect(await cluster.http.read("/_all_dbs")).toEqual(expect.arrayContaining(["db", "later"]));

  expect(await cluster.kill(COORDINATOR, "SIGTERM")).toMatchObject({ code: 0 });
  cluster.etcd = undefined;
  await expect(cluster.start(COORDINATOR)).rejects.toThrow(/has moved to etcd/);
  expect(cluster.output()).not.toContain(password);
});

test.each([
  ["", /--node NAME/],
  ["--etcd 127.0.0.1:1", /URLs such as/],
  ["--etcd http://feed:open-sesame@127.0.0.1:1", /takes no user or password/],
  ["--etcd-prefix /ours", /need --etcd/],
  ["--etcd https://127.0.0.1:1 --etcd-ca missing.pem", /Cannot read the file of --etcd-ca/],
])("a coordinator with `%s` does not start", async (flags, complaint) => {
  const args = `coordinator --dir d --port 0 ${flags}`.trim().split(" ");
  const { code, stderr } = await useProcess(
    shardfeed(args, { cwd: useDir(), env: { SHARDFEED_SECRET: "a".repeat(32) } }),
  ).ended();
  expect([code, stderr]).toEqual([1, expect.stringMatching(complaint)]);
  expect(stderr).not.toContain("open-sesame");
});
