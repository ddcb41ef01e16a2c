// `shardfeed mirror` on one database: what arrives, what is refused, and what `--check` and `--verify` say.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { Client } from "../support/client.js";
import { startCluster } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useDir } from "../support/fixtures.js";
import { likeCouchDb, refusal, runMirror, startMirror, urlOf, useFront } from "../support/mirror.js";
import { fillDatabase, graft, inline, leavesOf, noise, revision } from "../support/revisions.js";
import { ADMIN } from "../support/shared-cluster.js";

const VALIDATOR = { _id: "_design/rules", validate_doc_update: "function () { throw { forbidden: 'Closed.' }; }" };
const SHAPE = { q: 1, n: 1 };
let http;
let source;
let from;
let to;
let count = 0;

// The shared cluster would keep the mirrors' reports, and show them to other tests.
beforeAll(async () => {
  const cluster = await startCluster({ nodes: 1, admin: ADMIN });
  ({ http } = cluster);
  return () => cluster.stop();
});

beforeEach(async () => {
  source = await createDatabase(http, `from${++count}`, SHAPE);
  [from, to] = [source.path, `/to${count}`];
});

/** The two URLs, by default straight to the cluster. */
const pair = (via = {}) => [urlOf(via.source ?? http, from), urlOf(via.target ?? http, to)];
const idsIn = async (path) => idsOf((await http.read(`${path}/_all_docs`)).rows);
const errorsOf = ({ findings }) => findings.flatMap(({ id, error }) => (error ? [`${id} ${error}`] : [])).sort();
const expectSameLeaves = async () => expect(await leavesOf(http, to)).toEqual(await leavesOf(http, from));

test("histories, conflicts, tombstones and attachments arrive, and a second run starts at the checkpoint", async () => {
  const leaves = await fillDatabase(http, from, 600);
  const body = '"big":123456789012345678901234567890,"z":1.10,"a":"\\u00e9\\ud83d","far":1e400';
  await http.put(`${from}/exact`, `{${body}}`);
  await http.put(
    `${from}/attached`,
    `{${body},"_attachments":${JSON.stringify({ file: inline(noise("file", 300_000)) })}}`,
  );
  const front = await useFront(http);

  expect(await runMirror(pair({ target: front }))).toMatchObject({ code: 0, summary: { written: leaves + 2 } });
  await expectSameLeaves();
  for (const id of ["exact", "attached"]) expect((await http.get(`${to}/${id}`)).text).toContain(body);

  await source.write(["later"]);
  front.requests.length = 0;
  expect(await runMirror(pair({ target: front }))).toMatchObject({ code: 0, summary: { written: 1 } });
  const asked = front.requests.filter(({ path }) => path.endsWith("/_revs_diff"));
  expect(asked.flatMap(({ body }) => Object.keys(JSON.parse(body)))).toEqual(["later"]);
  expect(await runMirror([...pair(), "--verify"])).toMatchObject({ code: 0, summary: { leaves: leaves + 3 } });
});

test("a source without _bulk_get is read one document at a time", async () => {
  await fillDatabase(http, from, 2);
  const old = ({ path }) => (path.endsWith("/_bulk_get") ? refusal(405, "method_not_allowed") : undefined);
  expect((await runMirror(pair({ source: await useFront(http, likeCouchDb, old) }))).code).toBe(0);
  await expectSameLeaves();
});

test.for([
  ["429", () => refusal(429, "too_many_requests", { "retry-after": "0" })],
  ["500", () => refusal(500, "unknown_error")],
  ["a body that is cut short", (reply) => ({ ...reply, body: reply.body.subarray(0, reply.body.length >> 1) })],
])("each kind of request outlasts %s after it took effect", async ([, spoil]) => {
  await source.write(makeIds("doc", 20));
  const seen = new Set(["GET /"]);
  const front = await useFront(http, async ({ method, path }, forward) => {
    if (seen.has(`${method} ${path}`)) return undefined;
    seen.add(`${method} ${path}`);
    return spoil(await forward());
  });
  expect(await runMirror(pair({ source: front, target: front }))).toMatchObject({ code: 0, findings: [] });
  await expectSameLeaves();
});

test("a 429 is not followed by a request sooner than its Retry-After", async () => {
  const times = [];
  const front = await useFront(http, ({ path }) => {
    if (path !== from || times.push(performance.now()) > 1) return undefined;
    return refusal(429, "too_many_requests", { "retry-after": "1" });
  });
  expect((await runMirror(pair({ source: front }))).code).toBe(0);
  expect(times[1] - times[0]).toBeGreaterThan(900);
});

test("what CouchDB cannot take is foretold, named on every run, and forgotten once it is mended", async () => {
  await source.write(makeIds("doc", 9));
  await http.put(`${from}/half`, '{"text":"\\ud83d"}');
  await http.put(`${from}/huge`, '{"number":1e400}');
  const urls = pair({ target: await useFront(http, likeCouchDb) });

  for (const flags of [["--check"], [], []]) {
    const run = await runMirror([...urls, ...flags]);
    expect([run.code, errorsOf(run)]).toEqual([4, ["half bad_request", "huge bad_request"]]);
    expect(run.findings.find(({ id }) => id === "half").reason).toContain("lone surrogate");
  }
  expect(await idsIn(to)).toEqual(makeIds("doc", 9));

  await source.replace(["half", "huge"], { mended: true });
  expect(await runMirror(urls)).toMatchObject({ code: 0, summary: { written: 2, refused: 0 } });
});

test("more refusals than a checkpoint can list are all named, and all tried again", async () => {
  const ids = makeIds("x".repeat(4000), 30);
  await source.write(ids);
  const front = await useFront(http, ({ path, body }) => {
    if (!path.endsWith("/_bulk_docs")) return undefined;
    const rows = JSON.parse(body).docs.map(({ _id, _rev }) => ({ id: _id, rev: _rev, error: "forbidden" }));
    return { status: 201, body: rows };
  });
  const urls = pair({ target: front });

  const json = await runMirror(urls);
  expect([json.code, json.summary.refused, idsOf(json.findings)]).toEqual([4, 30, ids]);
  const { stderr } = await startMirror(urls).ended();
  expect(stderr.match(/x…" \(400\d bytes\) 1-\w+: forbidden/g)).toHaveLength(30);

  front.rules.length = 0;
  expect(await runMirror(urls)).toMatchObject({ code: 0, summary: { written: 30 } });
});

test("a revision that the source fails to read is not taken for purged", async () => {
  await source.write(["doc"]);
  const error = { id: "doc", error: "internal_fabric_error", reason: "A shard is down." };
  const broken = { status: 200, body: { results: [{ id: "doc", docs: [{ error }] }] } };
  const front = await useFront(http, ({ path }) => (path.endsWith("/_bulk_get") ? broken : undefined));
  for (const _ of [1, 2])
    expect(await runMirror(pair({ source: front }))).toMatchObject({ code: 4, findings: [error] });
  front.rules.length = 0;
  expect(await runMirror(pair({ source: front }))).toMatchObject({ code: 0, summary: { written: 1 } });
});

test("a copied validator does not judge the mirror, even if the target's first answer was a 500", async () => {
  await source.write(["doc"]);
  await source.write([VALIDATOR]);
  await graft(http, (await createDatabase(http, to.slice(1), SHAPE)).path, [await http.read(`${from}/_design/rules`)]);
  const front = await useFront(http, () => (front.requests.length === 1 ? refusal(500, "unknown_error") : undefined));
  expect((await runMirror(pair({ target: front }))).code).toBe(0);
  await expectSameLeaves();
  expect((await http.put(`${to}/other`, {})).status).toBe(403);
});

test("a target that cannot skip validators gets them last", async () => {
  await source.write([VALIDATOR]);
  const docs = makeIds("doc", 600).map((id) => revision(id, "1-a"));
  await http.post(`${from}/_bulk_docs`, { docs, new_edits: false }, { validate: false });
  const run = await runMirror(pair({ target: await useFront(http, likeCouchDb) }));
  expect(run).toMatchObject({ code: 0, summary: { written: 601 } });
});

test("a target that is restored from a backup, and a source that is created again, lose nothing", async () => {
  await source.write(["first"]);
  await runMirror(pair());
  const [{ id }] = (await http.read(`${to}/_local_docs`)).rows;
  const { _rev, ...checkpoint } = await http.read(`${to}/${id}`);
  await source.write(["second"]);
  await runMirror(pair());

  await http.delete(to);
  await createDatabase(http, to.slice(1), SHAPE);
  await graft(http, to, [await http.read(`${from}/first`)]);
  await http.put(`${to}/${id}`, checkpoint);
  expect(await runMirror(pair())).toMatchObject({ code: 0, findings: [], summary: { written: 1 } });

  await http.delete(from);
  await (await createDatabase(http, from.slice(1), SHAPE)).write(["third"]);
  expect((await runMirror(pair())).findings).toMatchObject([{ reason: expect.stringContaining("from the start") }]);
  expect(await idsIn(to)).toEqual(["first", "second", "third"]);
});

test("a target that is created again during the first batch is filled again", async () => {
  await source.write(["doc"]);
  const front = await useFront(http, async ({ path, body }, forward) => {
    if (!path.endsWith("/_bulk_docs") || !body.includes('"doc"')) return undefined;
    front.rules.length = 0;
    const reply = await forward();
    await http.delete(to);
    await createDatabase(http, to.slice(1), SHAPE);
    return reply;
  });
  expect((await runMirror(pair({ target: front }))).code).toBe(0);
  expect(await idsIn(to)).toEqual(["doc"]);
});

test("each change of _security follows, until the target is given one of its own", async () => {
  const only = (name) => ({ members: { names: [name] } });
  for (const name of ["ann", "bob", "cy"]) {
    await http.put(`${from}/_security`, only(name));
    await runMirror(pair());
    expect(await http.read(`${to}/_security`)).toEqual(only(name));
  }
  await http.put(`${to}/_security`, only("own"));
  expect((await runMirror(pair())).findings).toMatchObject([{ reason: expect.stringContaining("of its own") }]);
  expect(await http.read(`${to}/_security`)).toEqual(only("own"));
});

test.for([
  ["refuses", refusal(401, "unauthorized"), 401],
  ["answers", { status: 200, body: {} }, 200],
])("an empty _security on a source that %s strangers does the same on the target", async ([, toStranger, status]) => {
  const front = await useFront(http, likeCouchDb, ({ path, headers }) => {
    if (!headers.authorization) return toStranger;
    return path.endsWith("/_security") ? { status: 200, body: {} } : undefined;
  });
  expect((await runMirror(pair({ source: front }))).code).toBe(0);
  expect((await new Client(http.url).get(to)).status).toBe(status);
});

test("--read-only lets a member read and keep checkpoints, but not the mirror's", async () => {
  await http.put("/_users");
  await http.put("/_users/org.couchdb.user:ann", { name: "ann", password: "pw", roles: [], type: "user" });
  await http.put(`${from}/_security`, { members: { names: ["ann"] } });
  await source.write(["doc"]);
  expect((await runMirror([...pair(), "--read-only"])).code).toBe(0);

  const ann = new Client(http.url, { auth: "ann:pw" });
  const [{ id }] = (await http.read(`${to}/_local_docs`)).rows;
  expect(idsOf((await ann.read(`${to}/_changes`)).results)).toEqual(["doc"]);
  expect((await ann.put(`${to}/_local/mine`, {})).status).toBe(201);
  expect((await ann.put(`${to}/new`, {})).status).toBe(403);
  expect((await ann.put(`${to}/${id}`, await http.read(`${to}/${id}`))).status).toBe(403);
});

test("--check and --verify write nothing, and --verify finds each kind of difference", async () => {
  const file = (text) => ({ _attachments: { file: { ...inline(text), revpos: 1 } } });
  const docs = (side) => [
    revision("same", "1-a"),
    revision("body", "1-a", { side }),
    revision("file", "1-a", file(side)),
    revision("history", `2-b 1-${side}`),
    revision("deleted", "1-a", { _deleted: side === "b" }),
    revision(`only-${side}`, "1-a"),
  ];
  await graft(http, from, [
    ...docs("a"),
    revision("_design/app", "1-a", { views: { all: { map: "function () {}" } } }),
  ]);
  for (const id of ["shard-sync-a-b", "purge-mem3-a"]) await http.put(`${from}/_local/${id}`, {});
  const front = await useFront(http, likeCouchDb);
  const target = await useFront(http);
  const urls = pair({ source: front, target });

  const views = { id: "_design/app", reason: "Shardfeed stores its views, but runs none." };
  expect(await runMirror([...urls, "--check"])).toMatchObject({ code: 0, findings: [views] });
  await http.put(`${from}/_local/reader`, {});
  expect((await runMirror([...urls, "--check"])).findings[0].reason).toContain("_local");

  await graft(http, (await createDatabase(http, to.slice(1), SHAPE)).path, docs("b"));
  const run = await runMirror([...urls, "--verify"]);
  expect(run.code).toBe(4);
  expect(errorsOf(run)).toEqual([
    "_design/app missing",
    ...["body", "deleted", "file", "history"].map((id) => `${id} different`),
    "only-a missing",
    "only-b extra",
  ]);
  const isRead = ({ method, path }) => method === "GET" || /\/_(bulk_get|revs_diff)$/.test(path);
  expect([...front.requests, ...target.requests].filter((request) => !isRead(request))).toEqual([]);
});

test.for(["cookie", "IAM"])("a session by %s is renewed whenever it expires", async (way) => {
  await source.write(["doc"]);
  let [grants, uses] = [0, 0];
  const front = await useFront(http, likeCouchDb, ({ path, headers, body }) => {
    if (path === (way === "IAM" ? "/token" : "/_session") && body.includes("hunter2")) {
      const token = `token${++grants}`;
      uses = 0;
      return { status: 200, headers: { "set-cookie": `AuthSession=${token}` }, body: { access_token: token } };
    }
    const isValid = (headers.cookie ?? headers.authorization)?.endsWith(`token${grants}`) && ++uses <= 4;
    return isValid ? undefined : refusal(401, "unauthorized");
  });
  const file = join(useDir(), "secret");
  writeFileSync(file, way === "IAM" ? "\uFEFFhunter2\r\n" : "ann:hunter2\n");
  const variable = way === "IAM" ? "SHARDFEED_SOURCE_IAM_KEY_FILE" : "SHARDFEED_SOURCE_USER_FILE";
  const env = { [variable]: file, SHARDFEED_IAM_URL: `${front.url}/token` };

  expect(await runMirror(pair({ source: { url: front.url } }), env)).toMatchObject({
    code: 0,
    summary: { written: 1 },
  });
  expect(grants).toBeGreaterThan(1);
});

test("no error prints a password or a key", async () => {
  const down = await useFront(http, () => refusal(503, "service_unavailable"));
  const iam = await useFront(http, ({ body }) => ({ status: 400, body: { error: "bad", reason: body.toString() } }));
  const wrong = urlOf({ url: http.url, auth: "admin:hunter2" }, from);
  const target = urlOf(http, to);
  const key = { SHARDFEED_SOURCE_IAM_KEY: "hunter2", SHARDFEED_IAM_URL: `${iam.url}/token` };
  const cases = [
    [[wrong, target], {}, /credentials for the source/],
    [[`${wrong}?a`, target], {}, /must be a URL/],
    [[wrong, target, wrong], {}, /too many arguments/],
    [[urlOf({ url: down.url, auth: "admin:hunter2" }, from), target, "--retry-for", "0"], {}, /Gave up/],
    [[http.url + from, target], { SHARDFEED_SOURCE_USER: "hunter2" }, /user:password/],
    [[http.url + from, target], key, /IAM refused/],
    [[wrong, target, "--source-auth", "ann:hunter2"], {}, /basic or cookie/],
    [[wrong, target, `--from=${wrong}`], {}, /unknown option/],
    [["--retry-for", wrong, target], {}, /--retry-for/],
    [[wrong, target], key, /Give one/],
  ];
  for (const [args, env, cause] of cases) {
    const { code, stdout, stderr } = await startMirror(args, env).ended();
    expect(code).not.toBe(0);
    expect(stderr).toMatch(cause);
    expect(stdout + stderr).not.toMatch(/hunter2|secret/);
  }
});
