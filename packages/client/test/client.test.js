// The client against a scripted `fetch`, on a fake clock.
import { RollbackError, Shardfeed, SinkUnavailableError } from "shardfeed/client";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";

const HOUR_MS = 3_600_000;

beforeEach(() => void vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] }));
afterEach(() => void vi.useRealTimers());

/** `answer` returns a `Response`, or an object to send as JSON. */
function connect(answer) {
  const requests = [];
  const fetch = async (url, { body, signal, headers }) => {
    const { pathname, searchParams } = new URL(url);
    const query = Object.fromEntries(searchParams);
    const request = {
      action: pathname.split("/").at(-1),
      query,
      body: body && JSON.parse(body),
      at: performance.now(),
    };
    requests.push({ ...request, headers });
    const reply = await answer(request, signal);
    return reply instanceof Response ? reply : Response.json(reply);
  };
  return { db: new Shardfeed("http://%C3%A9:p%40ss@server.test", { fetch }).database("db"), requests };
}

/** Runs the clock until the promise settles. */
async function finish(promise) {
  let isSettled = false;
  const settle = () => {
    isSettled = true;
  };
  promise.then(settle, settle);
  while (!isSettled) await vi.advanceTimersToNextTimerAsync();
  return promise;
}

const refusal = (status, error, headers) => Response.json({ error, reason: "No." }, { status, headers });
const silence = (signal) => new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
const wait = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

describe("a feed", () => {
  const row = (id) => `{"seq":"after-${id}","id":"${id}"}\n`;
  const END = '{"last_seq":"end","pending":0}\n';

  async function idsIn(feed) {
    const ids = [];
    for await (const { id } of feed) ids.push(id);
    return ids;
  }

  test("resumes from the last whole row after a cut, a silence and a 503, and resolves `now` once", async () => {
    const script = [
      () => ({ update_seq: "head" }),
      () => new Response(row("a") + row("b").slice(0, 20)),
      silence,
      () => refusal(503, "service_unavailable", { "retry-after": "7" }),
      () => new Response(row("b") + END),
    ];
    const { db, requests } = connect((_, signal) => script.shift()(signal));
    expect(await finish(idsIn(db.changes({ since: "now", limit: 2 })))).toEqual(["a", "b"]);
    const resumed = ["after-a", "1"];
    const asked = requests.slice(1).map(({ query }) => [query.since, query.limit]);
    expect(asked).toEqual([["head", "2"], resumed, resumed, resumed]);
    expect(requests[4].at - requests[3].at).toBe(7000);
    expect(requests[0].headers.authorization).toBe(`Basic ${Buffer.from("é:p@ss").toString("base64")}`);
  });

  test("throws a rollback, unless it has someone to tell", async () => {
    const { db } = connect(() => new Response(row("a") + END, { headers: { "x-shardfeed-rollback": '{"r":3}' } }));
    await expect(finish(idsIn(db.changes()))).rejects.toBeInstanceOf(RollbackError);
    const onRollback = vi.fn();
    expect(await finish(idsIn(db.changes({ follow: false, onRollback })))).toEqual(["a"]);
    expect(onRollback.mock.calls).toMatchObject([[{ ranges: { r: 3 } }]]);
  });

  test.each([
    ["since_trimmed", () => refusal(410, "since_trimmed")],
    ["since_trimmed", () => new Response('{"last_seq":"x","pending":1,"error":"since_trimmed"}\n')],
    ["bad_response", () => new Response("<html>\n")],
    ["unavailable", () => Promise.reject(new TypeError("fetch failed"))],
  ])("fails at once with %s", async (code, answer) => {
    const { db, requests } = connect(answer);
    await expect(finish(idsIn(db.changes()))).rejects.toMatchObject({ code });
    expect(requests).toHaveLength(1);
  });

  test("gives up when its time for retries is used", async () => {
    const { db } = connect(() => refusal(503, "service_unavailable"));
    await expect(finish(idsIn(db.changes({ retryForSeconds: 60 })))).rejects.toThrow("No. Gave up after 60 s.");
  });
});

describe("a worker", () => {
  const NONE = { batch: null, results: [] };
  const batchOf = (id) => ({ batch: id, fence: 1, attempt: 1, range: "r", lease: 8, results: [{ id }] });

  /** Runs a worker on a batch for each id, until none is left. `answer` may override any reply. */
  async function work(ids, handler, { answer = () => undefined, ...options } = {}) {
    const left = [...ids];
    const events = [];
    const usual = ({ action }) => (action !== "_take" ? { lease: 8 } : left.length ? batchOf(left.shift()) : NONE);
    const { db, requests } = connect((request, signal) => answer(request, signal) ?? usual(request));
    const onEvent = ({ type }) => events.push(type);
    await finish(db.consumer("c").run(handler, { follow: false, onEvent, ...options }));
    const bodiesOf = (name) => requests.filter(({ action }) => action === name).map(({ body }) => body);
    return { events, requests, bodiesOf };
  }

  test("acks and parks in the request that takes the next batch", async () => {
    const { requests } = await work(["a", "b"], ({ rows, park }) => rows[0].id === "b" && park("b", "Bad."));
    expect(requests.map(({ body }) => body.ack)).toEqual([
      undefined,
      { batch: "a" },
      { batch: "b", failed: [{ id: "b", reason: "Bad." }] },
    ]);
  });

  test("counts nothing against a batch while its sink is down for an hour", async () => {
    const upAt = performance.now() + HOUR_MS;
    const { bodiesOf, requests } = await work(Array(61).fill("a"), () => {
      if (performance.now() < upAt) throw new SinkUnavailableError("Down.", { retryAfterMs: 60_000 });
    });
    expect(bodiesOf("_release")).toEqual(Array(60).fill({ batch: "a", failed: false }));
    expect(requests.at(-1).body.ack).toEqual({ batch: "a" });
  });

  test("stops blaming rows when everything fails, until something succeeds", async () => {
    const handler = ({ rows }) => rows[0].id === "good" || Promise.reject(new Error("Broken."));
    const { bodiesOf } = await work(["a", "a", "b", "b", "c", "c", "good", "d"], handler, { parkStreak: 2 });
    const blamed = bodiesOf("_release").filter(({ failed }) => failed !== false);
    expect(blamed).toEqual([..."aabbd"].map((batch) => ({ batch, reason: "Broken." })));
  });

  test("renews a lease for as long as the handler runs", async () => {
    const { bodiesOf, events } = await work(["a"], ({ signal }) => wait(61_000).then(() => signal.throwIfAborted()));
    expect([bodiesOf("_extend").length, events]).toEqual([30, []]);
  });

  test.each([
    [409, "conflict", 2000],
    [503, "service_unavailable", 8000],
  ])("tells the handler that its lease is lost when renewals get %i", async (status, error, afterMs) => {
    const answer = ({ action }) => (action === "_extend" ? refusal(status, error) : undefined);
    const { events, requests } = await work(["a"], ({ signal }) => silence(signal), { answer });
    expect(events).toEqual(["lease_lost"]);
    expect(requests.find(({ action }) => action === "_release").at - requests[0].at).toBe(afterMs);
  });

  test("goes on after a refused ack, and repeats one that met an outage", async () => {
    const outage = [refusal(503, "service_unavailable"), refusal(500, "internal_server_error")];
    const answer = ({ body }) => {
      const acked = body.ack?.batch ?? body.batch;
      if (acked === "a") return refusal(409, "conflict");
      return acked === "b" ? outage.shift() : undefined;
    };
    const { events, bodiesOf } = await work(["a", "b"], () => {}, { answer });
    expect(events).toEqual(["lease_lost"]);
    expect(bodiesOf("_take").filter(({ ack }) => ack?.batch === "b")).toHaveLength(3);
  });

  test("when stopped, ends its waits, and finishes and acks its batch", async () => {
    const stop = new AbortController();
    const answer = ({ body }, signal) => (body.wait ? silence(signal) : undefined);
    const handler = async ({ signal }) => {
      await wait(1000);
      stop.abort();
      await wait(1000);
      signal.throwIfAborted();
    };
    const { bodiesOf } = await work(["a"], handler, { answer, follow: true, concurrency: 3, signal: stop.signal });
    expect(bodiesOf("_ack")).toEqual([{ batch: "a" }]);
  });

  test.each([
    [409, "rolled_back"],
    [410, "since_trimmed"],
    [404, "not_found"],
  ])("fails on %i %s", async (status, code) => {
    const answer = ({ body }) => (body.ack || body.batch ? refusal(status, code) : undefined);
    await expect(work(["a"], () => {}, { answer })).rejects.toMatchObject({ status, code });
  });
});
