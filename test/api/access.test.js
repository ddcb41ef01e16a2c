// Sessions, users, `_security`, throttling and CORS.
import { createHash, pbkdf2Sync } from "node:crypto";
import { Agent, get } from "node:http";
import { text as readText } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Client, COORDINATOR, startCluster, until } from "../support/cluster.js";
import { createDatabase } from "../support/database.js";
import { PouchDB } from "../support/pouchdb.js";
import { samplesOn } from "../support/samples.js";

const APP = "https://app.example";
const FORM = { "content-type": "application/x-www-form-urlencoded" };

let cluster;
let admin;
let stranger;
let serial = 0;

beforeAll(async () => {
  cluster = await startCluster({ nodes: 1, admin: "root:secret", env: { SHARDFEED_CORS_ORIGINS: `${APP}/` } });
  admin = cluster.http;
  stranger = new Client(cluster.url);
});
afterAll(() => cluster?.stop());

/** As CouchDB 3.3 stores a password, which is also quick to check. */
function couchHash(password) {
  const salt = `salt${serial++}`;
  const key = pbkdf2Sync(password, salt, 10, 20, "sha1").toString("hex");
  return { password_scheme: "pbkdf2", iterations: 10, salt, derived_key: key };
}

async function createUser(roles = [], secret = couchHash("pw")) {
  const name = `üser${serial++}`;
  const path = `/_users/org.couchdb.user:${encodeURIComponent(name)}`;
  expect((await admin.put(path, { type: "user", name, roles, ...secret })).status).toBe(201);
  const change = async (fields) =>
    expect((await admin.put(path, { ...(await admin.read(path)), ...fields })).status).toBe(201);
  return { name, path, change, http: new Client(cluster.url, { auth: `${name}:pw` }) };
}

async function createSecured(security) {
  const db = await createDatabase(admin, `db${serial++}`, { q: 1 });
  expect((await admin.put(`${db.path}/_security`, security)).status).toBe(200);
  return db;
}

async function cookieOf(name, password = "pw") {
  return (await stranger.post("/_session", { name, password })).headers["set-cookie"][0].split(";")[0];
}

const nameOf = async (cookie) =>
  (await stranger.request("GET", "/_session", { headers: { cookie } })).body.userCtx.name;
const statusOf = async (answer) => (await answer).status;

describe("sessions", () => {
  test("take a form or JSON, and set the cookie as nano reads it", async () => {
    const { name } = await createUser(["a"]);
    for (const options of [
      { body: String(new URLSearchParams({ name, password: "pw" })), headers: FORM },
      { body: { username: name, password: "pw" } },
    ]) {
      const { body, headers } = await stranger.request("POST", "/_session", options);
      expect(body).toEqual({ ok: true, name, roles: ["a"] });
      expect(headers["set-cookie"][0]).toMatch(/^AuthSession=[\w-]+; Expires=[^;]+; Max-Age=600; Path=\/; HttpOnly;/);
    }
    expect(await statusOf(stranger.post("/_session", { name: 1 }))).toBe(400);
    expect(await statusOf(stranger.post("/_session", { name, password: "x".repeat(20_000) }))).toBe(413);
  });

  test("outlive a restart, but not a new password or an altered name", async () => {
    const [user, other] = [await createUser(), await createUser()];
    const [cookie, adminCookie] = [await cookieOf(user.name), await cookieOf("root", "secret")];
    await cluster.restart(COORDINATOR);
    expect([await nameOf(cookie), await nameOf(adminCookie)]).toEqual([user.name, "root"]);
    const claim = Buffer.from(cookie.split("=")[1], "base64url").toString().replace(user.name, other.name);
    expect(await nameOf(`AuthSession=${Buffer.from(claim).toString("base64url")}`)).toBe(null);
    await user.change(couchHash("new"));
    expect(await nameOf(cookie)).toBe(null);
  });

  test("write only for pages of this origin or a listed one", async () => {
    const db = await createSecured({ members: { roles: ["_admin"] } });
    const cookie = await cookieOf("root", "secret");
    const post = (headers) =>
      statusOf(stranger.request("POST", db.path, { body: {}, headers: { cookie, ...headers } }));
    for (const headers of [{}, { origin: APP }, { origin: cluster.url }]) expect(await post(headers)).toBe(201);
    for (const headers of [
      { origin: "https://other.example" },
      { origin: "null" },
      { "sec-fetch-site": "same-site" },
    ]) {
      expect(await post(headers)).toBe(403);
    }
  });
});

test.each([
  ["/app?tab=1#top", "/app?tab=1#top"],
  ["//other.example/a", "/other.example/a"],
  ["/\\other.example", "/other.example"],
  ["/\t/other.example", "/other.example"],
  ["/.//other.example", "/other.example"],
  ["/ü\r\nx: y", "/%C3%BCx:%20y"],
])("a session's next=%j redirects within this server", async (next, location) => {
  expect(await stranger.delete("/_session", { next })).toMatchObject({ status: 302, headers: { location } });
});

describe("a user who is replicated from CouchDB", () => {
  const salt = "sält";
  const sha1 = createHash("sha1").update(`pw${salt}`).digest("hex");
  const derived = (secret, digest, bytes) => ({
    salt,
    iterations: 5,
    derived_key: pbkdf2Sync(secret, salt, 5, bytes, digest).toString("hex"),
  });

  async function replicate(name, _rev, fields) {
    const docs = [{ _id: `org.couchdb.user:${name}`, _rev, type: "user", name, roles: [], ...fields }];
    expect((await admin.post("/_users/_bulk_docs", { new_edits: false, docs })).body).toEqual([]);
  }
  const signIn = (name, password) => statusOf(stranger.post("/_session", { name, password }));

  test.each([
    ["no scheme", { salt, password_sha: sha1, password: null }],
    ["simple", { password_scheme: "simple", salt, password_sha: sha1 }],
    ["simple+pbkdf2", { password_scheme: "simple+pbkdf2", pbkdf2_prf: "sha256", ...derived(sha1, "sha256", 32) }],
    ["pbkdf2 by sha", { password_scheme: "pbkdf2", pbkdf2_prf: "sha", ...derived("pw", "sha1", 20) }],
    ...[224, 256, 384, 512].map((bits) => [
      `pbkdf2 by sha${bits}`,
      { password_scheme: "pbkdf2", pbkdf2_prf: `sha${bits}`, ...derived("pw", `sha${bits}`, bits / 8) },
    ]),
  ])("signs in with a hash of %s", async (_, hash) => {
    const name = `user${serial++}`;
    await replicate(name, "1-a", hash);
    expect([await signIn(name, "pw"), await signIn(name, sha1)]).toEqual([200, 401]);
  });

  test.each([
    ["a spoiled hash", { ...couchHash("pw"), derived_key: "locked" }],
    ["a second factor", { ...couchHash("pw"), totp: { key: "MFRGG" } }],
    ["a deletion", { ...couchHash("pw"), _deleted: true }],
  ])("is locked out by %s", async (_, fields) => {
    const name = `user${serial++}`;
    await replicate(name, "1-a", couchHash("pw"));
    expect(await signIn(name, "pw")).toBe(200);
    await replicate(name, "2-b", { _revisions: { start: 2, ids: ["b", "a"] }, ...fields });
    expect(await signIn(name, "pw")).toBe(401);
  });

  test("sees the names in /_metrics with the role _metrics, and gains nothing else", async () => {
    const [monitor, other] = [await createUser(["_metrics"]), await createUser()];
    expect((await monitor.http.get("/_metrics")).text).toContain('node="node1"');
    expect((await other.http.get("/_metrics")).text).not.toContain('node="node1"');
    expect(await statusOf(monitor.http.get("/_all_dbs"))).toBe(401);
  });
});

test("a path is authorized as it is routed, however it is spelled", async () => {
  const [user, other] = [await createUser(), await createUser()];
  const { path } = await createSecured({ members: { names: [user.name] } });
  expect(await statusOf(user.http.get(user.path.replaceAll("/", "//")))).toBe(200);
  expect(await statusOf(user.http.get(other.path.replaceAll("/", "//")))).toBe(404);
  for (const url of ["//_users//_all_docs/", "/%5Fusers/%5fchanges"]) {
    expect(await statusOf(user.http.get(url))).toBe(403);
  }
  for (const url of ["//_security", "/%5Fsecurity/"]) expect(await statusOf(user.http.put(path + url, {}))).toBe(403);
  expect(await statusOf(user.http.delete(`/${path}//`))).toBe(401);
  expect(await statusOf(stranger.get("//_all_dbs"))).toBe(401);
});

test("CouchDB's own routes of the server are not taken for databases", async () => {
  for (const path of ["/_node/_local/_config", "/_node", "/_cluster_setup", "/_reshard/jobs", "/_search_analyze"]) {
    expect(await statusOf(admin.get(path)), path).toBe(501);
  }
  for (const path of ["/_utils", "/_utils/", "/_utils/index.html"]) {
    expect(await stranger.get(path)).toMatchObject({ status: 302, headers: { location: "/_ui" } });
  }
});

describe("_users", () => {
  test("a user reads and changes only their own document, and the password is kept as a slow hash", async () => {
    const [user, other] = [await createUser(["a"], { password: "pw" }), await createUser()];
    const doc = await user.http.read(user.path);
    expect(doc).not.toHaveProperty("password");
    expect(doc.derived_key).toBe(pbkdf2Sync("pw", doc.salt, 600_000, 32, "sha256").toString("hex"));
    expect(await statusOf(user.http.get(other.path))).toBe(404);
    expect(await statusOf(user.http.put(other.path, await admin.read(other.path)))).toBe(403);
    for (const path of ["_all_docs", "_changes"]) expect(await statusOf(user.http.get(`/_users/${path}`))).toBe(403);
    const bulkGet = await user.http.post("/_users/_bulk_get", { docs: [{ id: `org.couchdb.user:${other.name}` }] });
    expect(bulkGet.status).toBe(403);
    for (const fields of [{ roles: ["a", "b"] }, { iterations: 1 }]) {
      expect(await statusOf(user.http.put(user.path, { ...doc, ...fields }))).toBe(403);
    }
    const docs = [{ _id: "org.couchdb.user:new", type: "user", name: "new", roles: [], password: "x" }];
    expect((await user.http.post("/_users/_bulk_docs", { docs })).body[0].error).toBe("forbidden");
    expect(await statusOf(stranger.post("/_users", docs[0]))).toBe(401);

    expect(await statusOf(user.http.put(user.path, { ...doc, password: "new" }))).toBe(201);
    expect(await statusOf(user.http.get(user.path))).toBe(401);
    expect(await nameOf(await cookieOf(user.name, "new"))).toBe(user.name);
  });

  test.each([{ roles: ["_admin"] }, { name: "y" }, { type: "x" }, { password: 1 }, { iterations: 1e9 }])(
    "even the admin cannot write a user with %j",
    async (fields) => {
      const doc = { type: "user", name: "x", roles: [], ...couchHash("pw"), ...fields };
      expect(await statusOf(admin.put("/_users/org.couchdb.user:x", doc))).toBe(403);
    },
  );
});

test("_security reads back as written, and a change of role counts at once", async () => {
  const [member, owner] = [await createUser(["r"]), await createUser()];
  const text = `{"members":{"roles":["r"]},"admins":{"names":["${owner.name}"]},"__proto__":12345678901234567890}`;
  const { path } = await createSecured(text);
  expect((await member.http.get(`${path}/_security`)).text.trim()).toBe(text);
  expect(await statusOf(member.http.put(`${path}/_security`, {}))).toBe(403);
  const { body } = await member.http.post(`${path}/_bulk_docs`, { docs: [{ _id: "_design/a" }, { _id: "a" }] });
  expect(body).toMatchObject([{ error: "forbidden" }, { ok: true, id: "a" }]);
  await member.change({ roles: [] });
  expect(await statusOf(member.http.get(path))).toBe(403);
  for (const bad of ["[]", "{", { members: null }, { admins: { names: [1] } }]) {
    expect(await statusOf(owner.http.put(`${path}/_security`, bad))).toBe(400);
  }
  expect(await statusOf(owner.http.put(`${path}/_security`, {}))).toBe(200);
  expect(await statusOf(stranger.get(`${path}/a`))).toBe(200);
});

describe("a viewer", () => {
  test.each([
    ["who is signed in", { roles: ["v"] }, 403],
    ["who is anonymous", { public: true }, 401],
  ])("%s changes nothing but `_local` documents, on any route", async (_, viewers, refusal) => {
    const http = viewers.public ? stranger : (await createUser(["v"])).http;
    const path = `/db${serial++}`;
    const samples = await samplesOn(admin, path.slice(1));
    await admin.put(`${path}/_security`, { viewers });
    const settings = ["_changes", "_security", "_revs_limit", "_retention"];
    const state = () => Promise.all(settings.map((name) => admin.read(`${path}/${name}`)));
    const before = await state();
    for (const [method, described, url, options] of samples) {
      if (described.startsWith("/{db}")) await http.request(method, url, options);
    }
    expect(await state()).toEqual(before);
    expect(await statusOf(http.get(`${path}/_local/new`))).toBe(200);
    expect(await statusOf(http.get(`${path}/doc/a`))).toBe(200);
    expect(await statusOf(http.put(`${path}/other`, {}))).toBe(refusal);
    const { body } = await http.post(`${path}/_bulk_docs`, { docs: [{ _id: "a" }, { _id: "_local/a" }] });
    expect(body).toMatchObject([{ id: "a", reason: "You may read this db, but not write to it." }, { ok: true }]);
  });

  test("pulls with PouchDB, which keeps its checkpoint on the server", async () => {
    const { name } = await createUser();
    const db = await createSecured({ viewers: { names: [name] } });
    await db.write(["a", "b"]);
    const remote = new PouchDB(cluster.url + db.path, { auth: { username: name, password: "pw" } });
    const local = new PouchDB("viewer", { adapter: "memory" });
    expect(await local.replicate.from(remote)).toMatchObject({ ok: true, docs_written: 2 });
    expect((await admin.read(`${db.path}/_local_docs`)).rows).toHaveLength(1);
    expect(await statusOf(stranger.get(db.path))).toBe(401);
  });

  test("of `_users` gains nothing", async () => {
    const [user, other] = [await createUser(), await createUser()];
    const before = await admin.read("/_users/_security");
    onTestFinished(() => admin.put("/_users/_security", before));
    await admin.put("/_users/_security", { viewers: { public: true } });
    expect(await statusOf(user.http.get(other.path))).toBe(404);
    expect(await statusOf(stranger.get("/_users/_changes"))).toBe(401);
    expect(await statusOf(user.http.put(user.path, await user.http.read(user.path)))).toBe(201);
  });
});

describe("a live feed", () => {
  test.each([
    ["_security changes", "forbidden", (_, db) => admin.put(`${db.path}/_security`, { members: { names: ["x"] } })],
    ["its user loses the role", "forbidden", (user) => user.change({ roles: [] })],
    ["its user gets a new password", "unauthorized", (user) => user.change(couchHash("new"))],
    ["its user is deleted", "unauthorized", (user) => user.change({ _deleted: true })],
    ["_users is deleted", "unauthorized", () => admin.delete("/_users")],
  ])("ends with no later row when %s", async (_, error, revoke) => {
    const user = await createUser(["r"]);
    const db = await createSecured({ members: { roles: ["r"] } });
    const response = await user.http.open("GET", `${db.path}/_changes?feed=continuous&heartbeat=true`);
    let text = "";
    response.on("data", (chunk) => {
      text += chunk;
    });
    await user.change({ roles: ["r", "more"] });
    await db.write(["before"]);
    await until(() => text.includes('"before"'));
    await revoke(user, db);
    await db.write(["after"]);
    await until(() => response.readableEnded);
    expect(text).not.toContain('"after"');
    expect(JSON.parse(text.trim().split("\n").at(-1))).toMatchObject({ error, last_seq: expect.stringMatching(/^1-/) });
  });

  test("of a stranger ends when its database stops being public", async () => {
    const db = await createSecured({});
    const response = await stranger.open("GET", `${db.path}/_changes?feed=longpoll&heartbeat=true`);
    await admin.put(`${db.path}/_security`, { members: { names: ["x"] } });
    expect(JSON.parse(await readText(response))).toMatchObject({ results: [], error: "unauthorized" });
  });
});

test("failed sign-ins are throttled, but not other users, sessions or connections that are signed in", async () => {
  const [user, other] = [await createUser(), await createUser()];
  const cookie = await cookieOf(user.name);
  const agent = new Agent({ keepAlive: true, maxSockets: 1 });
  onTestFinished(() => agent.destroy());
  const onKeptConnection = () =>
    new Promise((resolve) =>
      get(`${cluster.url}/_session`, { agent, auth: `${user.name}:pw` }, (res) => resolve(res.resume().statusCode)),
    );
  expect(await onKeptConnection()).toBe(200);
  const signIn = (name, password) => stranger.post("/_session", { name, password });
  const answers = await Promise.all(Array.from({ length: 30 }, (_, n) => signIn(user.name, `wrong${n}`)));
  expect(new Set(answers.map(({ status }) => status))).toEqual(new Set([401, 429]));
  expect(Number(answers.find(({ status }) => status === 429).headers["retry-after"])).toBeGreaterThanOrEqual(1);
  expect(await onKeptConnection()).toBe(200);
  expect(await nameOf(cookie)).toBe(user.name);
  expect(await statusOf(signIn(other.name, "pw"))).toBe(200);
});

test("CORS is for listed origins only, errors included", async () => {
  const asked = { "access-control-request-method": "PUT", "access-control-request-headers": "authorization" };
  const preflight = (origin) => stranger.request("OPTIONS", "/db/a", { headers: { origin, ...asked } });
  const allowed = { "access-control-allow-origin": APP, "access-control-allow-credentials": "true" };
  expect(await preflight(APP)).toMatchObject({
    status: 204,
    headers: { ...allowed, "access-control-allow-headers": "authorization" },
  });
  expect((await preflight(`${APP}.other.example`)).headers).not.toHaveProperty("access-control-allow-origin");
  const { status, headers } = await stranger.request("GET", "/_all_dbs", { headers: { origin: APP } });
  expect({ status, headers }).toMatchObject({ status: 401, headers: allowed });
  expect(headers.vary).toContain("Origin");
  expect(headers["access-control-expose-headers"]).toContain("X-Shardfeed-Rollback");
});
