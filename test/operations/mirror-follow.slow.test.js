// `shardfeed mirror --follow` and `--all`: kills, outages, whole servers, and the lag that the target shows.
import { expect, test } from "vitest";
import { Client } from "../support/client.js";
import { createDatabase, makeIds } from "../support/database.js";
import { useCluster, useProcess } from "../support/fixtures.js";
import { likeCouchDb, refusal, runMirror, startMirror, urlOf, useFront } from "../support/mirror.js";
import { shardfeed } from "../support/processes.js";
import { ADMIN } from "../support/shared-cluster.js";
import { until } from "../support/until.js";

const SHAPE = { q: 1, n: 1 };
const useServer = () => useCluster({ nodes: 1, admin: ADMIN });
const arrival = (http, path) => until(async () => (await http.get(path)).status === 200, { what: path });

test("a mirror that is killed resumes from its checkpoint, and the target's feed has no revision twice", async () => {
  const { http } = await useServer();
  const source = await createDatabase(http, "from", SHAPE);
  await source.write(["early"]);
  const front = await useFront(http);
  const urls = [urlOf(http, "/from"), urlOf(front, "/to")];
  await runMirror(urls);
  await source.load(makeIds("doc", 1200));

  front.requests.length = 0;
  front.rules.push(async ({ path, body }, forward) => {
    if (!path.endsWith("/_bulk_docs") || !body.includes('"_id"')) return undefined;
    const reply = await forward();
    killed.signal("SIGKILL");
    return reply;
  });
  const killed = startMirror([...urls, "--follow"]);
  expect((await killed.ended()).signal).toBe("SIGKILL");
  front.rules.length = 0;

  expect((await runMirror(urls)).code).toBe(0);
  const { results, last_seq } = await http.read("/to/_changes");
  expect([results.length, Number.parseInt(last_seq, 10)]).toEqual([1201, 1201]);
  expect(front.requests.filter(({ body }) => body.includes('"early"'))).toEqual([]);
});

test("--follow outlasts an outage of both sides, and a target that is deleted", async () => {
  const { http } = await useServer();
  const source = await createDatabase(http, "from", SHAPE);
  await source.write(["first"]);
  const front = await useFront(http);
  const mirror = startMirror([urlOf(front, "/from"), urlOf(front, "/to"), "--follow"]);
  await arrival(http, "/to/first");

  front.rules.push(() => refusal(503, "service_unavailable"));
  await source.write(["second"]);
  await until(() => mirror.stderr.includes("Trying again"));
  front.rules.length = 0;
  await arrival(http, "/to/second");

  await http.delete("/to");
  await source.write(["third"]);
  for (const id of ["first", "second", "third"]) await arrival(http, `/to/${id}`);
  mirror.signal("SIGTERM");
  expect((await mirror.ended()).stdout).toMatch(/^Copied \d+ revisions/);
});

test.for(["_db_updates", "polling"])("--all follows a whole server by %s", async (way) => {
  const { http } = await useServer();
  const { http: target } = await useServer();
  const security = { members: { names: ["ann"] } };
  await http.put("/_users");
  await http.put("/_users/org.couchdb.user:ann", { name: "ann", password: "pw", roles: [], type: "user" });
  await (await createDatabase(http, "a%2Fb", SHAPE)).write(["doc"]);
  await http.put("/a%2Fb/_security", security);
  await http.put("/a%2Fb/_revs_limit", "77");
  const front = await useFront(http);
  if (way === "polling") {
    front.rules.push(likeCouchDb, ({ path }) => (path === "/_db_updates" ? refusal(404, "not_found") : undefined));
  }
  const urls = [urlOf(front), urlOf(target), "--all"];

  expect(await runMirror(urls)).toMatchObject({ code: 0, summary: { databases: 2, written: 2 } });
  expect((await new Client(target.url, { auth: "ann:pw" }).get("/a%2Fb/doc")).status).toBe(200);
  expect(await target.read("/a%2Fb/_security")).toEqual(security);
  expect(await target.read("/a%2Fb/_revs_limit")).toBe(77);
  expect(await runMirror([...urls, "--verify"])).toMatchObject({ code: 0, findings: [] });

  const mirror = startMirror([...urls, "--follow"]);
  await http.put("/a%2Fb/later", {});
  await arrival(target, "/a%2Fb/later");
  await (await createDatabase(http, "new", SHAPE)).write(["doc"]);
  await arrival(target, "/new/doc");
  // An idle database holds no feed open.
  expect(front.requests.filter(({ url }) => /_changes.*longpoll/.test(url))).toEqual([]);
  if (way === "polling") return;
  await http.delete("/new");
  await until(() => mirror.stderr.includes("new: note: It was deleted on the source."));
  expect((await target.get("/new/doc")).status).toBe(200);
});

test("the target shows a lag that grows when the mirror dies, and when its source freezes", async () => {
  const { http } = await useServer();
  const source = await createDatabase(http, "from", SHAPE);
  const front = await useFront(http);
  const dead = startMirror([urlOf(http, "/from"), urlOf(http, "/dead"), "--follow"]);
  startMirror([urlOf(front, "/from"), urlOf(http, "/frozen"), "--follow"]);
  const reportOf = async (name) => (await http.read("/_mirrors")).mirrors.find(({ database }) => database === name);
  for (const name of ["dead", "frozen"]) await until(async () => (await reportOf(name))?.lag_seconds === 0);

  dead.signal("SIGKILL");
  front.rules.push(() => new Promise(() => {}));
  await source.write(["unseen"]);
  await until(async () => !(await reportOf("dead")).running && (await reportOf("frozen")).lag_seconds >= 15);

  const tasks = await http.read("/_active_tasks");
  expect(tasks).toContainEqual(expect.objectContaining({ source: `${front.url}/from`, target: "frozen" }));
  expect(tasks.map(({ target }) => target)).not.toContain("dead");
  for (const name of ["dead", "frozen"]) {
    const gauge = new RegExp(`mirror_lag_seconds\\{.*database="${name}"\\} \\d\\d`);
    await expect.poll(async () => (await http.get("/_metrics")).text).toMatch(gauge);
  }
  const { stdout } = await useProcess(shardfeed(["status", "--url", urlOf(http)])).ended();
  expect(stdout).toMatch(/dead +stopped +\d\d/);
  expect(stdout).toMatch(/frozen +running +\d\d/);
  expect(stdout).not.toContain("secret");
});
