import { expect, test, vi } from "vitest";
import { decodeFrame, encode } from "../dist/codec.js";
import { Connection } from "../dist/connection.js";

/** A connection on a clock that the test moves. No timer ever fires, and a message is sent at once. */
function arrange() {
  const clock = { ms: 0 };
  const env = {
    now: () => clock.ms,
    date: () => clock.ms,
    after: () => () => {},
    soon: (action) => queueMicrotask(action),
  };
  const link = { attach: (events) => Object.assign(link, { events }), send: () => {}, close: () => {}, queuedBytes: 0 };
  const lags = vi.fn(() => ({ lags: [] }));
  const connection = new Connection(
    { name: "", protocol: 1 },
    link,
    env,
    { requests: { lags }, notices: {} },
    () => {},
  );
  return { clock, connection, lags, deliverRequest: () => link.events.frame(encode([0, 1, "lags", {}])) };
}

test.each([
  { pauseMs: 1000, sendsFirst: false, isServed: true },
  { pauseMs: 2000, sendsFirst: false, isServed: false },
  { pauseMs: 1000, sendsFirst: true, isServed: true },
  { pauseMs: 5000, sendsFirst: true, isServed: false },
])("a request that waited through a pause: %j", async ({ pauseMs, sendsFirst, isServed }) => {
  const { clock, connection, lags, deliverRequest } = arrange();
  clock.ms += pauseMs;
  if (sendsFirst) connection.notify("status", { date: 0, stalled: false });
  await Promise.resolve();
  deliverRequest();
  expect([lags.mock.calls.length, connection.open]).toEqual([Number(isServed), isServed]);
});

test("an encoded message stays as it is while others are encoded, whatever their sizes", () => {
  const messages = [10, 100_000, 3_000_000, 20, 3_000_000, 50_000].map((length, index) => [
    String(index).repeat(length),
  ]);
  const encoded = messages.map(encode);
  expect(encoded.flatMap(decodeFrame)).toEqual(messages);
});
