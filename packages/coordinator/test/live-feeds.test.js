// The real feeds and HTTP layer over a scripted range, for the moments that a cluster cannot be made to hit.
import { ApiError, BEGINNING, DEFAULT_SETTINGS, LIMITS } from "@shardfeed/core";
import { expect, onTestFinished, test } from "vitest";
import { Client } from "../../../test/support/client.js";
import { listen } from "../../../test/support/live.js";
import { until } from "../../../test/support/until.js";
import { serveHttp } from "../../http/dist/listen.js";
import { Feeds } from "../dist/feed/feeds.js";
import { ReadQueue } from "../dist/routing/read-queue.js";
import { env } from "./env.js";

const db = { name: "db", uuid: "ab".repeat(16), q: 1, nodes: ["a"], placement: [["a"]], settings: DEFAULT_SETTINGS };
const never = () => new Promise(() => {});
const noRows = (pending) => ({
  from: BEGINNING,
  reached: BEGINNING,
  passedBefore: 0,
  passed: 0,
  runs: [],
  rows: "",
  pending,
});
const failing = (code) => Promise.reject(new ApiError(code, "As scripted."));

/** The range answers its nth scan with `scan(n)`, and its nth watch with `watch(n)`. */
async function serve(scan, watch = never) {
  const calls = { scan: 0, watch: 0 };
  const connection = { peer: "a", call: async (method) => ({ scan, watch })[method](calls[method]++) };
  const router = {
    send: (_, attempt) => attempt(connection, {}),
    indexOf: () => 0,
    latest: () => db,
    acrossSplits: (_, task) => task(db),
  };
  const catalog = { databases: new Map([["db", db]]), onDatabase() {} };
  const feeds = new Feeds(router, new ReadQueue(router, env, () => false), catalog, env);
  const service = { databases: { get: async () => db }, feeds };
  const server = await serveHttp({ host: "127.0.0.1", port: 0, version: "0", env, service });
  onTestFinished(() => server.close());
  const http = new Client(`http://127.0.0.1:${server.port}`);
  return { calls, catalog, feeds, http, follow: (query) => listen(http, "/db/_changes", query) };
}

test("a change that is announced while the first scan is on its way back is read", async () => {
  const scan = (n) => new Promise((resolve) => env.after(n === 0 ? 20 : 0, () => resolve(noRows(0))));
  const { calls, follow } = await serve(scan, (n) => (n === 0 ? { horizon: { shown: {} } } : never()));
  await follow({ feed: "longpoll" });
  await expect.poll(() => calls.scan).toBe(2);
});

test("a database that is deleted while its feed opens ends that feed", async () => {
  const { catalog, follow } = await serve(() => catalog.databases.delete("db") && noRows(0));
  expect((await (await follow({ feed: "continuous" })).ending()).error).toBe("not_found");
});

test.each(["normal", "longpoll", "continuous"])("a %s feed beats during a scan that finds no row", async (feed) => {
  let finished = false;
  const { follow } = await serve(() => new Promise((resolve) => env.after(2, () => resolve(noRows(finished ? 0 : 9)))));
  const listener = await follow({ feed, heartbeat: 10 });
  await until(() => listener.beats >= 5);
  expect(listener.response.closed).toBe(false);
  finished = true;
});

test("while a read is stuck, heartbeats go on, and `timeout` ends a feed with `pending` above 0", async () => {
  const { follow } = await serve(
    (n) => (n % 2 === 0 ? noRows(0) : never()),
    (n) => (n === 0 ? { horizon: { shown: {} } } : never()),
  );
  const timed = await follow({ feed: "longpoll", timeout: 50 });
  expect(await timed.ending()).toMatchObject({ results: [], pending: 1 });

  const stuck = await serve((n) => (n === 0 ? noRows(9) : never()));
  const beating = await stuck.follow({ feed: "continuous", heartbeat: 10 });
  await until(() => beating.beats >= 5);
});

test.each(["longpoll", "continuous", "eventsource"])("a trim in the middle of a %s feed is named", async (feed) => {
  const { follow } = await serve((n) => (n === 0 ? noRows(9) : failing("since_trimmed")));
  expect(await (await follow({ feed })).ending()).toMatchObject({ error: "since_trimmed", pending: 9 });
});

test("an EventSource is asked to retry where others get a 503, but gets a lasting error as it is", async () => {
  const { http } = await serve((n) => failing(n < 2 ? "service_unavailable" : "since_trimmed"));
  expect((await http.get("/db/_changes", { feed: "continuous" })).status).toBe(503);
  expect(await http.get("/db/_changes", { feed: "eventsource" })).toMatchObject({
    status: 200,
    headers: { "content-type": "text/event-stream" },
    text: expect.stringMatching(/^retry: 1000\n: .*\n\n$/),
  });
  expect((await http.get("/db/_changes", { feed: "eventsource" })).status).toBe(410);
});

test("at the limit a live feed is refused, until another closes", async () => {
  const { feeds, http } = await serve(() => noRows(0));
  const options = { since: "zero", limit: 1, seqInterval: 1, live: true };
  const open = await Promise.all(Array.from({ length: LIMITS.feedsMax }, () => feeds.open(db, options)));
  const poll = () => http.get("/db/_changes", { feed: "longpoll", timeout: 0 });
  expect(await poll()).toMatchObject({ status: 429, body: { reason: expect.stringContaining("At most 20000") } });
  expect((await http.get("/db/_changes")).status).toBe(200);
  open[0].close();
  expect((await poll()).status).toBe(200);
});
