// A request's headers are admitted, its rights are revoked, and only then does its body arrive.
import { pbkdf2Sync } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Client, COORDINATOR, startCluster, until } from "../support/cluster.js";

const ADMIN = "admin:secret";
const basic = (auth) => ({ authorization: `Basic ${Buffer.from(auth).toString("base64")}` });

let cluster;
let http;
let count = 0;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 1, admin: ADMIN });
  http = cluster.http;
});
afterAll(() => cluster?.stop());

/** A hash of one iteration keeps the tests quick. */
function hashOf(password) {
  const derived_key = pbkdf2Sync(password, "salt", 1, 20, "sha1").toString("hex");
  return { password_scheme: "pbkdf2", iterations: 1, salt: "salt", derived_key };
}

async function change(path, fields) {
  expect((await http.put(path, { ...(await http.read(path)), ...fields })).status).toBe(201);
}

/** A database, and a user who is its admin by the role `staff`. */
async function arrange() {
  const name = `n${count++}`;
  const [db, user] = [`/${name}`, `/_users/org.couchdb.user:${name}`];
  const security = { admins: { roles: ["staff"] }, members: { roles: ["reader"] } };
  await http.put(user, { type: "user", name, roles: ["staff"], ...hashOf("pw") });
  await http.put(db, undefined, { q: 1 });
  await http.put(`${db}/_security`, security);
  return { name, db, user, security, credentials: basic(`${name}:pw`) };
}

/** Sends the headers, and resolves with a function that sends the body and gives the answer. */
async function begin(method, path, headers, body) {
  const outgoing = request(cluster.url + path, {
    method,
    agent: false,
    headers: { "content-type": "application/json", expect: "100-continue", ...headers },
  });
  const response = once(outgoing, "response");
  await once(outgoing, "continue");
  // The same check for a later request ends later, so after this one the first has been admitted.
  const { authorization, cookie } = headers;
  await new Client(cluster.url).request("GET", "/_session", {
    headers: cookie ? { cookie } : authorization && { authorization },
  });
  return async () => {
    outgoing.end(typeof body === "string" || Buffer.isBuffer(body) ? body : JSON.stringify(body));
    const [incoming] = await response;
    return { status: incoming.statusCode, body: JSON.parse(await text(incoming)) };
  };
}

const MULTIPART = '--b\r\nContent-Type: application/json\r\n\r\n{"a":1}\r\n--b--';
const REQUESTS = [
  ["PUT", "/doc", {}],
  ["PUT", "/packed", gzipSync("{}"), { "content-encoding": "gzip" }],
  ["PUT", "/parts", MULTIPART, { "content-type": "multipart/related; boundary=b" }],
  ["PUT", "/owner/file", "bytes"],
  ["PUT", "/_local/doc", {}],
  ["PUT", "/_design/doc", {}],
  ["POST", "", {}],
  ["POST", "/_bulk_docs", { docs: [{}] }],
  ["POST", "/_changes", {}],
  ["POST", "/_all_docs", {}],
  ["POST", "/_design_docs", {}],
  ["POST", "/_local_docs", {}],
  ["POST", "/_bulk_get", { docs: [{ id: "doc" }] }],
  ["POST", "/_revs_diff", { doc: ["1-a"] }],
  ["POST", "/_missing_revs", { doc: ["1-a"] }],
  ["PUT", "/_revs_limit", "7"],
  ["PUT", "/_security", { admins: { roles: ["staff"] } }],
];

async function beginAll(db, credentials, requests = REQUESTS) {
  const finishers = await Promise.all(
    requests.map(([method, path, body, headers]) => begin(method, db + path, { ...credentials, ...headers }, body)),
  );
  return async () => {
    const statuses = [];
    for (const finish of finishers) statuses.push((await finish()).status);
    return statuses;
  };
}

async function recreate({ db, security }) {
  await http.delete(db);
  await http.put(db, undefined, { q: 1 });
  await http.put(`${db}/_security`, security);
}

describe.each(["Basic", "a cookie"])("signed in by %s", (how) => {
  async function signIn({ name, credentials }) {
    if (how === "Basic") return credentials;
    const { headers } = await new Client(cluster.url).post("/_session", { name, password: "pw" });
    return { cookie: headers["set-cookie"][0].split(";")[0] };
  }

  test.each([
    ["_security has changed", 403, ({ db }) => http.put(`${db}/_security`, { members: { names: ["other"] } })],
    ["a role is taken away", 403, ({ user }) => change(user, { roles: [] })],
    ["the user is deleted", 401, ({ user }) => change(user, { _deleted: true })],
    ["the password has changed", 401, ({ user }) => change(user, hashOf("new"))],
    ["the database is another of that name", 404, recreate],
  ])("every late body is refused once %s", async (_what, status, revoke) => {
    const scene = await arrange();
    const finish = await beginAll(scene.db, await signIn(scene));
    await revoke(scene);
    const security = await http.read(`${scene.db}/_security`);

    expect(await finish()).toEqual(REQUESTS.map(() => status));
    expect(await http.read(`${scene.db}/_security`)).toEqual(security);
    expect(await http.read(`${scene.db}/_revs_limit`)).not.toBe(7);
    expect((await http.read(scene.db)).doc_count).toBe(0);
  });

  test("every late body is served if the rights remain", async () => {
    const scene = await arrange();
    const finish = await beginAll(scene.db, await signIn(scene));
    await change(scene.user, { roles: ["staff", "more"] });
    expect((await finish()).filter((status) => status > 201)).toEqual([]);
  });
});

test("the server's admin changes nothing of a database's successor", async () => {
  const scene = await arrange();
  const requests = [...REQUESTS, ["PUT", "/_retention", { tombstones: "1d" }], ["POST", "/_trim", { through: "now" }]];
  const finish = await beginAll(scene.db, basic(ADMIN), requests);
  await recreate(scene);
  expect(await finish()).toEqual(requests.map(() => 404));
  expect(await http.read(`${scene.db}/_security`)).toEqual(scene.security);
  expect(await http.read(`${scene.db}/_retention`)).toEqual({ tombstones: null });
});

test("a stranger is refused once a public database is closed", async () => {
  const { db, security } = await arrange();
  await http.put(`${db}/_security`, {});
  const finish = await begin("PUT", `${db}/doc`, {}, {});
  await http.put(`${db}/_security`, security);
  expect((await finish()).status).toBe(401);
});

test("the write gate, validators and filters see the user and the _security of now", async () => {
  const { db, user, credentials } = await arrange();
  await http.put(`${db}/_design/app`, {
    validate_doc_update: "function (doc, old, user, security) { throw { forbidden: user.roles + security.note }; }",
    filters: { fresh: "function (doc, req) { return req.userCtx.roles + req.secObj.note === 'reader!'; }" },
  });
  const design = await begin("PUT", `${db}/_design/other`, credentials, {});
  const write = await begin("PUT", `${db}/doc`, credentials, {});
  const feed = await begin("POST", `${db}/_changes?filter=app/fresh`, credentials, {});
  await change(user, { roles: ["reader"] });
  await http.put(`${db}/_security`, { members: { roles: ["reader"] }, note: "!" });

  expect((await design()).status).toBe(403);
  expect((await write()).body.reason).toBe("reader!");
  expect((await feed()).body.results).toHaveLength(1);
});

test("a former admin of _users cannot give themselves their role back", async () => {
  const { name, user, credentials } = await arrange();
  await http.put("/_users/_security", { admins: { roles: ["staff"] } });
  const forged = {
    _id: `org.couchdb.user:${name}`,
    _rev: "9-a",
    type: "user",
    name,
    roles: ["staff"],
    ...hashOf("pw"),
  };
  const finish = await begin("POST", "/_users/_bulk_docs", credentials, { docs: [forged], new_edits: false });
  await change(user, { roles: [] });
  expect((await finish()).body).toMatchObject([{ error: "forbidden" }]);
  expect((await http.read(user)).roles).toEqual([]);
});

test("a write that loses its right while a validator runs is judged again", async () => {
  const { name, db, user } = await arrange();
  await http.put(`${db}/_design/app`, {
    validate_doc_update: `function (doc, old, user) {
      if (doc._id === "first") return log("validating ${name}");
      if (user.roles[0] !== "staff") throw { forbidden: "staff only" };
      for (var end = Date.now() + 2000; Date.now() < end; );
    }`,
  });
  // The first document is judged with the first 200, whose log shows that the validator has begun.
  const docs = [...Array.from({ length: 200 }, () => ({ _id: "first" })), { _id: "slow" }];
  const answer = new Client(cluster.url, { auth: `${name}:pw` }).post(`${db}/_bulk_docs`, { docs });
  await until(() => cluster.output(COORDINATOR).includes(`validating ${name}`));
  await change(user, { roles: ["reader"] });
  expect((await answer).body.at(-1)).toMatchObject({ id: "slow", reason: "staff only" });
});
