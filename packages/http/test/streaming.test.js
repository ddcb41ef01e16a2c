// Puts a scripted feed behind the real HTTP layer, to test timings that a real cluster cannot be made to produce.
import { once } from "node:events";
import { get } from "node:http";
import { text as readText } from "node:stream/consumers";
import { setTimeout as sleep, setImmediate as yieldToEventLoop } from "node:timers/promises";
import { ApiError, OperatorError } from "@shardfeed/core";
import { expect, onTestFinished, test, vi } from "vitest";
import { env } from "../../coordinator/test/env.js";
import { serveHttp } from "../dist/listen.js";

const settings = { host: "127.0.0.1", port: 0, admin: undefined, version: "0", env };

/** Serves a feed whose nth `read` is `step(n, sink, feed)`. */
async function serveFeed(step) {
  const feed = {
    reads: 0,
    read: (sink) => yieldToEventLoop().then(() => step(feed.reads++, sink, feed)),
    wait: () => new Promise(() => {}),
    lastSeq: () => "1-x",
    pending: () => 0,
    close: vi.fn(),
  };
  const service = { databases: { get: async () => ({}) }, feeds: { open: async () => feed } };
  const server = await serveHttp({ ...settings, service });
  onTestFinished(() => server.close());
  const open = async (query = "") =>
    (await once(get(`http://127.0.0.1:${server.port}/db/_changes${query}`), "response"))[0];
  return { feed, server, open };
}

function giveRow(sink, row = "{}") {
  sink("1-x", row);
  return true;
}

function fail() {
  throw new ApiError("service_unavailable", "No copy may serve.");
}

test("a failure before the first row is a 503 that asks for a retry", async () => {
  const response = await (await serveFeed(fail)).open();
  expect([response.statusCode, response.headers["retry-after"]]).toEqual([503, "1"]);
  expect(JSON.parse(await readText(response)).error).toBe("service_unavailable");
});

test.each([
  ["fails", fail],
  ["is trimmed", (feed) => !Object.assign(feed, { ended: "trimmed" })],
])("a feed that %s after its first row breaks the connection", async (_, end) => {
  const { open, feed } = await serveFeed((n, sink, feed) => (n === 0 ? giveRow(sink) : end(feed)));
  await expect(open().then(readText)).rejects.toMatchObject({ code: "ECONNRESET" });
  expect(feed.close).toHaveBeenCalled();
});

test("a client that stops reading stops the feed, and one that leaves closes it", async () => {
  const row = JSON.stringify("x".repeat(1024 * 1024));
  const { open, feed } = await serveFeed((n, sink) => n < 200 && giveRow(sink, row));
  const response = await open();
  for (let reads = -1; reads !== feed.reads; await sleep(100)) reads = feed.reads;
  expect(feed.reads).toBeLessThan(50);
  expect(feed.close).not.toHaveBeenCalled();
  response.destroy();
  await vi.waitFor(() => expect(feed.close).toHaveBeenCalled());
});

test("closing lets a feed that is under way reach its end", async () => {
  const { open, server } = await serveFeed((n, sink) => n < 10 && sleep(10).then(() => giveRow(sink)));
  const [text] = await Promise.all([readText(await open()), server.close()]);
  expect(JSON.parse(text).results).toHaveLength(10);
});

test("a busy port, and an open server beyond loopback, are reported as the operator's errors", async () => {
  const { server } = await serveFeed(fail);
  const busy = serveHttp({ ...settings, port: server.port });
  await expect(busy).rejects.toThrow(OperatorError);
  await expect(busy).rejects.toThrow("already in use");
  await expect(serveHttp({ ...settings, host: "0.0.0.0" })).rejects.toThrow("SHARDFEED_ADMIN");
});

test.each(["x", "é", "Ł", "€", "😀"])("a long row arrives as it is, with %s at its end", async (last) => {
  const rows = [8 * 1024, 128 * 1024 - 20, 128 * 1024 - 2].map((length) => `"${"a".repeat(length)}${last}"`);
  const { open } = await serveFeed((n, sink) => n < rows.length && giveRow(sink, rows[n]));
  const { results } = JSON.parse(await readText(await open()));
  expect(results.map((row) => `"${row}"`)).toEqual(rows);
});
