// Bearer tokens, the list of admins, trusted proxies and the request log, on one `shardfeed cluster`.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Shardfeed } from "@shardfeed/client";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { Client, until } from "../support/cluster.js";
import { announcementOf } from "../support/fixtures.js";
import { listen } from "../support/live.js";
import { makeTempDir, removeTempDir, shardfeed } from "../support/processes.js";
import { AUDIENCE, ISSUER, makeSigner, signToken, startProvider } from "../support/provider.js";

const [published, filed] = [makeSigner("first"), makeSigner()];
const dir = makeTempDir();
const [keyFile, adminFile] = [join(dir, "keys.pem"), join(dir, "admins")];
let provider;
let server;
let admin;
let stranger;

beforeAll(async () => {
  provider = await startProvider([published.jwk]);
  writeFileSync(keyFile, filed.pem);
  writeFileSync(adminFile, "\uFEFF# Operators\r\nroot:first password\r\n");
  const flags = [
    ...["--admin-list", adminFile, "--jwt-keys", keyFile, "--jwt-jwks-url", provider.url, "--jwt-issuer", ISSUER],
    ...["--jwt-admin-role", "operators", "--trusted-proxy", "127.0.0.0/8"],
  ];
  const env = { SHARDFEED_JWT_AUDIENCE: `other, ${AUDIENCE}`, SHARDFEED_LOG_REQUESTS: "true" };
  server = shardfeed(["cluster", "--dir", dir, "--port", 0, "--nodes", 1, ...flags], {
    env,
    bin: process.env.TEST_BUNDLE,
  });
  const { url } = await announcementOf(server);
  [admin, stranger] = [new Client(url, { auth: "root:first password" }), new Client(url)];
  await admin.put("/notes?q=1");
  await admin.put("/notes/_security", { members: { roles: ["staff"] } });
});
afterAll(async () => {
  await server?.destroy();
  provider?.stop();
  removeTempDir(dir);
});

const bearer = (token) => ({ authorization: `Bearer ${token}` });
const getWith = (headers, path = "/_session") => stranger.request("GET", path, { headers });
const withRoles = (...roles) => ({ "_couchdb.roles": roles });
const inSeconds = (seconds) => Date.now() / 1000 + seconds;

test("a token names its user and roles, and makes an admin only by the role that was chosen for it", async () => {
  const ann = bearer(await published.sign(withRoles("staff", "_admin")));
  const { body, headers } = await getWith(ann);

  expect(body).toMatchObject({ userCtx: { name: "ann", roles: ["staff"] }, info: { authenticated: "jwt" } });
  expect(headers["set-cookie"]).toBeUndefined();
  expect((await stranger.request("PUT", "/notes/a", { headers: ann, body: {} })).status).toBe(201);
  expect((await getWith(ann, "/_all_dbs")).status).toBe(401);
  expect((await getWith(bearer(await published.sign({ sub: "root" })), "/notes")).status).toBe(403);
  expect((await getWith(bearer(await filed.sign(withRoles("operators"))), "/_all_dbs")).status).toBe(200);
});

test.each([
  ["has expired", () => published.sign({ exp: inSeconds(-1) })],
  ["has no `exp`", () => published.sign({ exp: undefined })],
  ["not valid yet", () => published.sign({ nbf: inSeconds(600) })],
  ["`iss` is not accepted", () => published.sign({ iss: "https://other.example" })],
  ["`aud` is not accepted", () => published.sign({ aud: "mail" })],
  ["`sub` must be", () => published.sign({ sub: undefined })],
  ["not signed by any key", () => makeSigner("first").sign()],
  ["not signed by any key", () => signToken(Buffer.from(filed.pem), { alg: "HS256" })],
  [
    "`alg` must be",
    async () => `${Buffer.from('{"alg":"none"}').toString("base64url")}.${(await filed.sign()).split(".")[1]}.`,
  ],
  ["not a signed JWT", async () => `${await published.sign()}.a.b`],
  ["not a signed JWT", () => "undefined"],
])("a token is refused: %s", async (reason, make) => {
  const { status, body, headers } = await getWith(bearer(await make()));

  expect([status, body.reason]).toEqual([401, expect.stringContaining(reason)]);
  expect(headers["www-authenticate"]).toMatch(/^Bearer /);
});

test("a provider's new key works at once", async () => {
  const next = makeSigner("second");
  provider.keys = [published.jwk, next.jwk];

  expect((await getWith(bearer(await next.sign()))).body.userCtx.name).toBe("ann");
});

test("every kind of live feed ends with its last_seq when its token expires", async () => {
  // On a slow machine a token can expire before its feeds are open, and they are then tried with a longer one.
  let seconds = 0.5;
  const feeds = await until(async () => {
    seconds *= 2;
    const open = async (path, feed, role) => {
      const token = await published.sign({ ...withRoles(role), exp: inSeconds(seconds) });
      return listen(stranger, path, { feed, since: "now", heartbeat: 60_000 }, bearer(token));
    };
    const kinds = ["continuous", "longpoll", "eventsource"].map((feed) => open("/notes/_changes", feed, "staff"));
    const opened = await Promise.all([...kinds, open("/_db_updates", "continuous", "operators")]);
    return opened.every(({ response }) => response.statusCode === 200) && opened;
  });

  for (const feed of feeds) {
    const ending = { last_seq: expect.any(String), error: "unauthorized", reason: "The token has expired." };
    expect(await feed.ending()).toMatchObject(ending);
  }
});

test("the client renews its token, and its feed misses and repeats nothing", async () => {
  const refused = [];
  const token = (old) => published.sign({ ...withRoles("staff"), exp: inSeconds(refused.push(old) === 1 ? 1 : 3600) });
  const { update_seq: since } = await admin.read("/notes");
  await admin.put("/notes/before", {});
  const ids = [];
  const reading = (async () => {
    const notes = new Shardfeed(stranger.url, { token }).database("notes");
    for await (const { id } of notes.changes({ since, limit: 2 })) ids.push(id);
  })();

  await until(() => refused.length === 2);
  await admin.put("/notes/after", {});
  await reading;

  expect(ids).toEqual(["before", "after"]);
  expect(refused).toEqual([undefined, expect.stringMatching(/^ey/)]);
});

test("a token's feed ends when its reader loses access, or its key leaves the file", async () => {
  await admin.put("/public?q=1");
  await admin.put("/public/_security", {});
  const old = bearer(await filed.sign(withRoles("staff")));
  const query = { feed: "continuous", heartbeat: 60_000 };
  const [open, notes] = await Promise.all(
    ["public", "notes"].map((db) => listen(stranger, `/${db}/_changes`, query, old)),
  );
  await admin.put("/public/_security", { members: { names: ["bob"] } });
  expect(await open.ending()).toMatchObject({ error: "forbidden" });

  const next = makeSigner();
  writeFileSync(keyFile, next.pem);

  expect(await notes.ending()).toMatchObject({ error: "unauthorized", reason: expect.stringContaining("key") });
  expect((await getWith(old)).status).toBe(401);
  expect((await getWith(bearer(await next.sign()))).status).toBe(200);
});

test("admins change without a restart, and a removed one loses cookies, connections and feeds", async () => {
  const eve = new Client(stranger.url, { auth: "eve:second password" });
  writeFileSync(adminFile, "root:first password\neve:second password\n");
  // Each try comes from an address of its own, so that the throttle does not hold the next one back.
  let tries = 0;
  const { headers } = await until(async () => {
    const from = { "x-forwarded-for": `2001:db8::${++tries}` };
    const body = { name: "eve", password: "second password" };
    const answer = await stranger.request("POST", "/_session", { body, headers: from });
    return answer.status === 200 && answer;
  });
  const cookie = { cookie: headers["set-cookie"][0].split(";")[0] };
  const feed = await listen(stranger, "/_db_updates", { feed: "continuous", heartbeat: 60_000 }, cookie);

  writeFileSync(adminFile, "root first password\n");
  await until(() => server.stderr.includes("Line 1 must be name:password"));
  expect((await eve.get("/_all_dbs")).status).toBe(200);
  writeFileSync(adminFile, "root:first password\n");

  expect(await feed.ending()).toMatchObject({ last_seq: expect.any(String), error: "unauthorized" });
  expect((await eve.get("/_all_dbs")).status).toBe(401);
  expect((await getWith(cookie)).body.userCtx.name).toBeNull();
  expect((await admin.get("/_all_dbs")).status).toBe(200);
});

test("behind a trusted proxy the throttle counts the client, whatever that client claims", async () => {
  const wrong = new Client(stranger.url, { auth: "root:wrong" });
  const statusFrom = async (client, chain) =>
    (await client.request("GET", "/_session", { headers: { "x-forwarded-for": chain } })).status;
  let claim = 0;

  await until(async () => (await statusFrom(wrong, `198.51.100.${++claim % 256}, 192.0.2.1:${claim}`)) === 429);

  expect(await statusFrom(wrong, "192.0.2.2")).toBe(401);
  expect(await statusFrom(admin, "192.0.2.2")).toBe(200);
});

test("the request log has the user and the client's address, no secret, and no control character", async () => {
  const sub = 'a"\n\x1b[2J\x9b\u202e';
  const token = await published.sign({ sub });
  const headers = { ...bearer(token), cookie: "other=hush", "x-forwarded-for": "192.0.2.9" };
  const feed = await stranger.open("GET", "http://ann:hush@example/notes/%0A?rev=1-a?key=hush&password=hush&hush", {
    headers,
  });
  onTestFinished(() => void feed.destroy());

  const line = await until(() =>
    server.stderr
      .split("\n")
      .slice(0, -1)
      .find((each) => each.includes("192.0.2.9")),
  );

  const expected = { method: "GET", path: "/notes/%0A", query: { rev: "1-a" }, status: 403, user: sub, auth: "jwt" };
  expect(JSON.parse(line)).toMatchObject({ ...expected, msg: "request", address: "192.0.2.9" });
  expect(line).toMatch(/^[ -~]+$/);
  expect(server.stderr).toMatch(/"method":"POST","path":"\/_session","status":200,"user":"eve"/);
  expect(server.output).not.toMatch(/hush|first password|second password|AuthSession|eyJ|Basic /);
});
