// The routes of consumers, on a cluster where nothing fails.
import { pbkdf2Sync } from "node:crypto";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Client, COORDINATOR, until } from "../support/cluster.js";
import { createConsumer, LONG_WAIT } from "../support/consumer-routes.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";

const NOTHING = { batch: null, results: [] };
const LOST = { status: 409, body: { error: "conflict" } };
const GAP = { status: 410, body: { error: "since_trimmed" } };
const refusal = (status, text) => ({ status, body: { reason: expect.stringContaining(text) } });

let cluster;
let http;
let serial = 0;
beforeAll(async () => {
  cluster = await sharedCluster();
  http = cluster.http;
});

async function setUp(docs = [], settings = {}, q = 1) {
  const db = await createDatabase(http, `db${serial++}`, { q });
  // A consumer listens on for a while after its last request, which would upset the count in `beginWait`.
  onTestFinished(() => http.delete(db.path));
  await db.load(docs);
  return { db, consumer: await createConsumer(db, settings) };
}

const listeners = async () => (await http.read("/_stats")).feeds.listeners;

/** Begins a consumer's first waiting take, and resolves once the coordinator listens on its behalf. */
async function beginWait(consumer) {
  const before = await listeners();
  const answer = consumer.ask("take", { wait: LONG_WAIT });
  await until(async () => (await listeners()) > before);
  return { answer };
}

describe("batches", () => {
  test("several workers get every row once, with fences that rise in each range", async () => {
    const ids = makeIds("doc", 120);
    const { db, consumer } = await setUp(ids, {}, 4);
    expect(await consumer.status()).toMatchObject({ pending: 120, parked: 0, leased: 0, max_attempts: 5 });
    const [rows, fences] = [[], new Map()];
    async function work() {
      const limit = 10;
      for (let got = await consumer.take({ limit }); got.batch; got = await consumer.take({ limit, ack: got.batch })) {
        expect(got.fence).toBeGreaterThan(fences.get(got.range) ?? 0);
        expect([got.attempt, got.lease, got.results.length <= limit]).toEqual([1, 3600, true]);
        fences.set(got.range, got.fence);
        rows.push(...got.results);
      }
    }
    await Promise.all([work(), work(), work()]);
    expect(idsOf(rows)).toEqual(ids);
    const { seq, ...status } = await consumer.status();
    expect(status).toMatchObject({ pending: 0, lag_seconds: 0, leased: 0 });
    expect((await db.changes({ since: seq })).results).toEqual([]);
  });

  test("a range has one batch out, which can be extended, released, and acked twice", async () => {
    const { consumer } = await setUp(["a", "b", "c"]);
    const first = await consumer.take({ limit: 2 });
    expect(await consumer.take()).toEqual(NOTHING);
    const out = { pending: 3, leased: 1, ranges: [{ fence: first.fence, lease: { rows: 2, attempt: 1 } }] };
    expect(await consumer.status()).toMatchObject(out);
    expect(await consumer.call("extend", { batch: first.batch })).toEqual({ ok: true, lease: 3600 });
    await consumer.call("release", { batch: first.batch });
    expect(await consumer.ask("extend", { batch: first.batch })).toMatchObject(LOST);

    const second = await consumer.take({ limit: 2 });
    expect([idsOf(second.results), second.attempt, second.fence > first.fence]).toEqual([["a", "b"], 2, true]);
    for (const verb of ["ack", "extend", "release"])
      expect(await consumer.ask(verb, { batch: first.batch })).toMatchObject(LOST);
    await consumer.call("ack", { batch: second.batch });
    await consumer.call("ack", { batch: second.batch });
    expect(await consumer.ask("take", { ack: first.batch })).toMatchObject(LOST);
    expect(await consumer.status()).toMatchObject({ pending: 1, leased: 0 });
  });

  test("an ack counts after its lease has run out, while nobody else has the range", async () => {
    const { consumer } = await setUp(["a"], { lease: "100ms", max_attempts: 1 });
    const { batch } = await consumer.take();
    await expect.poll(() => consumer.parked()).toEqual([{ id: "a", reason: "Its lease ran out." }]);
    await consumer.call("ack", { batch });
    expect(await consumer.status()).toMatchObject({ pending: 0, parked: 0 });
  });

  test("a consumer of channels hears of removals, and one with a selector gets only matches", async () => {
    const red = { _id: 'a"\\é', channels: ["red"], n: 1 };
    const { db, consumer } = await setUp([red, { _id: "b", n: 2 }], { channels: ["red"] }, 2);
    const selecting = await createConsumer(db, { selector: { n: 2 }, include_docs: true }, "selecting");
    expect(await consumer.status()).toMatchObject({ channels: ["red"], pending: 1 });
    expect(await consumer.drain()).toEqual([{ seq: expect.any(String), id: red._id, changes: [expect.anything()] }]);
    expect(await selecting.drain()).toMatchObject([{ id: "b", doc: { n: 2 } }]);
    await db.replace([red._id], { channels: ["blue"] });
    expect(await consumer.drain()).toMatchObject([{ id: red._id, removed: ["red"] }]);
    expect((await http.read(`${db.path}/_consumers`)).consumers).toMatchObject([
      { name: "c", pending: 0 },
      { name: "selecting", selector: { n: 2 }, pending: 0, lag_seconds: 0 },
    ]);
  });

  test("a batch of large documents ends early", async () => {
    const { db, consumer } = await setUp([], { include_docs: true });
    for (const _id of makeIds("doc", 8)) await db.write([{ _id, text: "x".repeat(1 << 20) }]);
    const { batch, results } = await consumer.take();
    expect(results.length).toBeLessThan(8);
    await consumer.call("ack", { batch });
    expect(idsOf([...results, ...(await consumer.drain())])).toEqual(makeIds("doc", 8));
  });
});

describe("definitions", () => {
  test("a repeated PUT changes the settings, keeps the position, and refuses another filter", async () => {
    const { consumer } = await setUp([{ _id: "a", s: "é" }], { selector: { s: "é" } });
    await consumer.drain();
    expect((await http.put(consumer.path, '{"since":0,"lease":5,"selector":{ "s": "\\u00e9" }}')).status).toBe(201);
    expect(await consumer.status()).toMatchObject({ lease: 5, pending: 0 });
    expect(await http.put(consumer.path, {})).toMatchObject(refusal(409, "selector"));
  });

  test("a consumer starts from now or from a token, and a reset voids its batches", async () => {
    const { db, consumer } = await setUp(["a", "b"], { since: "now" });
    expect(await consumer.take()).toEqual(NOTHING);
    const since = (await db.changes()).results[0].seq;
    expect(idsOf(await (await createConsumer(db, { since }, "later")).drain())).toEqual(["b"]);
    await consumer.call("reset", { since });
    const voided = await consumer.take();
    await consumer.call("reset", { since: 0 });
    expect(await consumer.ask("ack", { batch: voided.batch })).toMatchObject(LOST);
    const again = await consumer.take();
    expect([idsOf(again.results), again.fence > voided.fence]).toEqual([["a", "b"], true]);
    const other = await setUp();
    expect(await other.consumer.ask("reset", { since })).toMatchObject(refusal(400, "another database"));
  });

  test("a consumer or a database that is made again inherits nothing", async () => {
    const { db, consumer } = await setUp(["a", "b"]);
    const parking = await consumer.take({ limit: 1 });
    const old = await consumer.take({ ack: parking.batch, failed: [{ id: "a" }] });
    expect((await http.delete(consumer.path)).status).toBe(200);
    for (const answer of [http.get(consumer.path), http.delete(consumer.path), consumer.ask("take")])
      expect(await answer).toMatchObject(refusal(404, "no consumer 'c'"));
    await createConsumer(db);
    expect(await consumer.status()).toMatchObject({ pending: 2, parked: 0, leased: 0 });
    expect(await consumer.ask("ack", { batch: old.batch })).toMatchObject(LOST);
    expect((await consumer.take()).fence).toBeGreaterThan(old.fence);

    await http.delete(db.path);
    await http.put(db.path);
    expect(await http.read(`${db.path}/_consumers`)).toEqual({ consumers: [] });
    expect(await http.read("/_all_dbs")).not.toContain("_consumers");
    expect((await http.get("/_consumers/_all_docs")).status).toBeGreaterThanOrEqual(400);
  });

  test("bad input is refused with its cause, and changes nothing", async () => {
    const { db, consumer } = await setUp(["a"]);
    const { batch } = await consumer.take();
    for (const [body, cause] of [
      ["[]", "object"],
      ["{", "JSON"],
      [{ leese: 1 }, "leese"],
      [{ lease: "99ms" }, "`lease`"],
      [{ lease: "2d" }, "`lease`"],
      [{ hold: -1 }, "`hold`"],
      [{ max_attempts: 0 }, "`max_attempts`"],
      [{ include_docs: "yes" }, "`include_docs`"],
      [{ since: 5 }, "`since`"],
      [{ channels: [1] }, "channels"],
      [{ selector: { a: { $nope: 1 } } }, "$nope"],
      [{ channels: ["a"], selector: {} }, "not both"],
    ]) {
      expect.soft(await http.put(`${db.path}/_consumers/new`, body), cause).toMatchObject(refusal(400, cause));
    }
    for (const name of ["_take", "a%20b", "a%2Fb", "x".repeat(65)])
      expect.soft(await http.put(`${db.path}/_consumers/${name}`, {})).toMatchObject(refusal(400, "cannot name"));
    for (const [verb, body, cause] of [
      ["take", { limit: 0 }, "`limit`"],
      ["take", { limit: 10_001 }, "`limit`"],
      ["take", { wait: "6m" }, "`wait`"],
      ["take", { ack: 1 }, "`ack`"],
      ["take", { failed: [] }, "`failed`"],
      ["take", { ack: batch, limit: 1.5 }, "`limit`"],
      ["ack", {}, "`batch`"],
      ["ack", { batch: "mine" }, "`batch`"],
      ["ack", { batch, failed: ["a"] }, "`failed`"],
      ["ack", { batch, failed: [{ id: "z" }] }, "'z'"],
      ["release", { batch, failed: "no" }, "`failed`"],
      ["release", { batch, failed: false, reason: 1 }, "`reason`"],
      ["retry", { ids: [1] }, "`ids`"],
      ["reset", {}, "`since`"],
    ]) {
      expect.soft(await consumer.ask(verb, body), cause).toMatchObject(refusal(400, cause));
    }
    expect(await http.post(`${db.path}/_trim`, { through: "now", force: 1 })).toMatchObject(refusal(400, "`force`"));
    const large = { selector: { a: "x".repeat(512 * 1024) } };
    expect((await http.put(`${db.path}/_consumers/new`, large)).status).toBe(413);
    expect((await http.read(`${db.path}/_consumers`)).consumers).toMatchObject([{ name: "c", leased: 1 }]);
  });
});

describe("parked rows", () => {
  test("a poison row is found and parked, and every other row is acked once", async () => {
    const ids = makeIds("doc", 12);
    const { consumer } = await setUp(ids, { max_attempts: 2 });
    const handled = [];
    for (let got = await consumer.take(); got.batch; got = await consumer.take()) {
      const isPoisoned = got.results.some(({ id }) => id === "doc5");
      await consumer.call(isPoisoned ? "release" : "ack", { batch: got.batch, ...(isPoisoned && { reason: "boom" }) });
      if (!isPoisoned) handled.push(...got.results);
    }
    expect(idsOf(handled)).toEqual(ids.filter((id) => id !== "doc5"));
    expect(await consumer.parked()).toEqual([{ id: "doc5", reason: "boom" }]);
    expect(await consumer.status()).toMatchObject({ pending: 0, parked: 1 });
  });

  test("a release with failed:false parks nothing", async () => {
    const { consumer } = await setUp(["a"], { max_attempts: 1 });
    await consumer.call("release", { batch: (await consumer.take()).batch, failed: false });
    expect(await consumer.take()).toMatchObject({ attempt: 1, results: [{ id: "a" }] });
  });

  test("a retry delivers documents as they are, and a later change unparks one", async () => {
    const ids = ["changed", "gone", "kept", "retried"];
    const { db, consumer } = await setUp(ids, { include_docs: true });
    const failed = ids.map((id) => ({ id, reason: "no" }));
    expect(await consumer.take({ ack: { batch: (await consumer.take()).batch, failed } })).toEqual(NOTHING);
    await db.replace(["changed"], { n: 2 });
    expect(idsOf(await consumer.drain())).toEqual(["changed"]);
    await db.remove(["gone"]);
    expect(await consumer.call("retry", { ids: ["gone", "retried", "absent"] })).toEqual({ ok: true, retried: 2 });
    expect(await consumer.drain()).toMatchObject([
      { id: "retried", doc: { _id: "retried" } },
      { id: "gone", deleted: true },
    ]);
    await consumer.call("reset", { since: "now" });
    expect(await consumer.parked()).toEqual([{ id: "kept", reason: "no" }]);
    expect(await consumer.call("retry")).toMatchObject({ retried: 1 });
    expect(await consumer.status()).toMatchObject({ pending: 1, parked: 0 });
    expect(idsOf(await consumer.drain())).toEqual(["kept"]);
  });

  test("a retry that has become obsolete does not hide the others from a take", async () => {
    const { db, consumer } = await setUp(["a", "b"], { selector: { hidden: { $exists: false } } });
    await consumer.call("ack", { batch: (await consumer.take()).batch, failed: [{ id: "a" }, { id: "b" }] });
    await db.replace(["a"], { hidden: true });
    await consumer.call("retry");
    expect(idsOf(await consumer.drain(1))).toEqual(["b"]);
  });

  test("a parked deletion is delivered again even after a trim", async () => {
    const { db, consumer } = await setUp([{ _id: "a", _deleted: true }]);
    await consumer.call("ack", { batch: (await consumer.take()).batch, failed: [{ id: "a" }] });
    await db.trim();
    await consumer.call("retry");
    expect(await consumer.drain()).toEqual([{ seq: null, id: "a", changes: [], deleted: true }]);
  });
});

describe("trims", () => {
  async function behindDeletion(settings) {
    const { db, consumer } = await setUp(["a", "b"], settings);
    await consumer.drain();
    await db.remove(["a"]);
    await db.write(["c"]);
    return { db, consumer };
  }
  const tombstones = async (db) => (await http.read(db.path)).doc_del_count;

  test("a trim that would overtake a consumer names it, and trims nothing", async () => {
    const { db, consumer } = await behindDeletion();
    await createConsumer(db, { channels: ["quiet"] }, "unconcerned");
    expect(await http.post(`${db.path}/_trim`, { through: "now" })).toMatchObject(refusal(409, "Consumer 'c' would"));
    await db.trim((await consumer.status()).seq);
    expect(await tombstones(db)).toBe(1);
    expect(idsOf(await consumer.drain())).toEqual(["a", "c"]);
    await db.trim();
    expect(await tombstones(db)).toBe(0);
    expect(await consumer.take()).toEqual(NOTHING);
  });

  test.each([
    ["that is forced", {}, true],
    ["past the hold", { hold: 0 }, false],
  ])("a trim %s halts the consumer until a reset", async (_, settings, force) => {
    const { db, consumer } = await behindDeletion(settings);
    expect((await http.post(`${db.path}/_trim`, { through: "now", force })).status).toBe(200);
    expect(await consumer.ask("take", { wait: LONG_WAIT })).toMatchObject(GAP);
    const { halted, seq } = await consumer.status();
    expect(halted.error).toBe("since_trimmed");
    const sample = `shardfeed_consumer_halted{database="${db.path.slice(1)}",consumer="c"} 1`;
    await until(async () => (await http.get("/_metrics")).text.includes(sample));
    expect(await consumer.ask("reset", { since: seq })).toMatchObject(GAP);
    await consumer.call("reset", { since: seq, accept_gap: true });
    expect(idsOf(await consumer.drain())).toEqual(["c"]);
    expect(await consumer.status()).not.toHaveProperty("halted");
  });

  test("retention trims up to a consumer, and no further", async () => {
    const { db, consumer } = await setUp([{ _id: "read", _deleted: true }]);
    await consumer.drain();
    await db.write([{ _id: "unread", _deleted: true }]);
    // Once a later tombstone elsewhere has gone, both of these are old enough.
    const free = await createDatabase(http, "free", { q: 1 });
    await free.write([{ _id: "later", _deleted: true }]);
    for (const { path } of [db, free]) await http.put(`${path}/_retention`, { tombstones: 1 });
    await until(async () => (await tombstones(free)) === 0 && (await tombstones(db)) < 2);
    expect(await consumer.drain()).toMatchObject([{ id: "unread", deleted: true }]);
    await http.delete(free.path);
  });
});

test("the metrics show each consumer's lag, and only with credentials", async () => {
  const { db, consumer } = await setUp(["a", "b", "c"]);
  await consumer.call("ack", { batch: (await consumer.take({ limit: 1 })).batch, failed: [{ id: "a" }] });
  const labels = `{database="${db.path.slice(1)}",consumer="c"} `;
  async function scrape() {
    const lines = (await http.get("/_metrics")).text.split("\n").filter((line) => line.includes(labels));
    const pairs = lines.map((line) => line.replace("shardfeed_consumer_", "").split(labels));
    return Object.fromEntries(pairs.map(([name, value]) => [name, Number(value)]));
  }
  await expect.poll(scrape).toEqual({ pending: 2, parked: 1, halted: 0, lag_seconds: expect.toSatisfy((s) => s > 0) });
  expect((await new Client(cluster.url).get("/_metrics")).text).not.toContain(labels);
  await http.delete(consumer.path);
  await expect.poll(scrape).toEqual({});
});

describe("rights", () => {
  const users = {};
  beforeAll(async () => {
    const key = pbkdf2Sync("pw", "salt", 10, 20, "sha1").toString("hex");
    const hash = { password_scheme: "pbkdf2", iterations: 10, salt: "salt", derived_key: key };
    await http.put("/_users");
    for (const name of ["owner", "member", "viewer", "stranger"]) {
      await http.put(`/_users/org.couchdb.user:${name}`, { type: "user", name, roles: [], ...hash });
      users[name] = new Client(cluster.url, { auth: `${name}:pw` });
    }
    users.anonymous = new Client(cluster.url);
  });
  const SECURITY = { admins: { names: ["owner"] }, members: { names: ["member"] }, viewers: { names: ["viewer"] } };

  test.each([
    ["owner", 200, 200],
    ["member", 200, 403],
    ["viewer", 200, 403],
    ["stranger", 403, 403],
    ["anonymous", 401, 401],
  ])("%s gets %i as a worker, and %i as a manager", async (name, working, managing) => {
    const { db, consumer } = await setUp(["a"]);
    await http.put(`${db.path}/_security`, SECURITY);
    const [user, theirs] = [users[name], consumer.through(users[name])];
    const { batch } = await consumer.take();
    for (const path of [`${db.path}/_consumers`, consumer.path, `${consumer.path}/_parked`])
      expect((await user.get(path)).status, path).toBe(working);
    for (const verb of ["extend", "release", "ack"]) expect((await theirs.ask(verb, { batch })).status).toBe(working);
    expect((await theirs.ask("take")).status).toBe(working);
    expect((await theirs.ask("retry")).status).toBe(managing);
    expect((await theirs.ask("reset", { since: 0 })).status).toBe(managing);
    expect((await user.put(consumer.path, {})).status).toBe(managing === 200 ? 201 : managing);
    expect((await user.delete(consumer.path)).status).toBe(managing);
  });

  test("a worker that loses access while it waits gets no later row, and leaves the range free", async () => {
    const { db, consumer } = await setUp();
    await http.put(`${db.path}/_security`, SECURITY);
    const { answer } = await beginWait(consumer.through(users.member));
    await http.put(`${db.path}/_security`, { members: { names: ["owner"] } });
    await db.write(["secret"]);
    expect(await answer).toMatchObject({ status: 403 });
    expect(await consumer.take()).toMatchObject({ attempt: 1, results: [{ id: "secret" }] });
  });
});

describe("a waiting take", () => {
  const gives = (id) => ({ status: 200, body: { results: [{ id }] } });

  test.each([
    ["an ack", ({ consumer, batch }) => consumer.call("ack", { batch }), gives("b")],
    ["a release", ({ consumer, batch }) => consumer.call("release", { batch }), { body: { attempt: 2 } }],
    ["a reset", ({ consumer }) => consumer.call("reset", { since: 0 }), { body: { attempt: 1 } }],
    ["the consumer's deletion", ({ consumer }) => http.delete(consumer.path), refusal(404, "no consumer")],
    ["the database's deletion", ({ db }) => http.delete(db.path), { status: 404 }],
  ])("wakes on %s", async (_, act, expected) => {
    const { db, consumer } = await setUp(["a", "b"]);
    const { batch } = await consumer.take({ limit: 1 });
    const { answer } = await beginWait(consumer);
    await act({ db, consumer, batch });
    expect(await answer).toMatchObject(expected);
  });

  test("wakes on a write and on a retry", async () => {
    const { db, consumer } = await setUp([], { channels: ["red"] }, 4);
    const { answer } = await beginWait(consumer);
    await db.write(["other", { _id: "a", channels: ["red"] }]);
    expect(await answer).toMatchObject(gives("a"));
    const next = consumer.ask("take", { wait: LONG_WAIT, ack: (await answer).body.batch, failed: [{ id: "a" }] });
    await until(async () => (await consumer.call("retry")).retried);
    expect(await next).toMatchObject(gives("a"));
  });

  test("wakes when a lease runs out, and ends empty when its own time does", async () => {
    const { db, consumer } = await setUp([], { lease: "200ms" });
    expect(await consumer.take({ wait: "20ms" })).toEqual(NOTHING);
    await db.write(["a"]);
    await consumer.take();
    expect(await consumer.take({ wait: LONG_WAIT })).toMatchObject({ attempt: 2, results: [{ id: "a" }] });
  });

  test("ends empty when the coordinator stops, and leases and positions outlast the restart", async () => {
    const { consumer } = await setUp(["a", "b", "c"]);
    const { batch } = await consumer.take({ limit: 1, ack: (await consumer.take({ limit: 1 })).batch });
    const { answer } = await beginWait(consumer);
    await cluster.restart(COORDINATOR, "SIGTERM");
    expect(await answer).toMatchObject({ status: 200, body: NOTHING });
    expect(await consumer.take()).toEqual(NOTHING);
    expect(idsOf((await consumer.take({ ack: batch })).results)).toEqual(["c"]);
  });

  test("leaves no listener behind once its consumer is deleted", async () => {
    const { consumer } = await setUp();
    const before = await listeners();
    const { answer } = await beginWait(consumer);
    await http.delete(consumer.path);
    await answer;
    expect(await listeners()).toBe(before);
  });
});
