// Live feeds that wake at the same place share one scan.
import { expect, test, vi } from "vitest";
import { SharedScans } from "../dist/feed/shared-scans.js";

const yieldToEventLoop = () => new Promise(setImmediate);
const request = { limit: 10, bytesMax: 1000, view: {} };
const at = (seq) => ({ clock: { a: seq } });

function sharing() {
  const env = { time: 0, now: () => env.time, soon: setImmediate };
  return { env, scans: new SharedScans(env), scan: vi.fn(async () => "scanned") };
}

test("the batch that came with a watch serves the listeners at its place, and no others", async () => {
  const { scans, scan } = sharing();
  scans.offer(at(1), request, "offered");
  const asked = [
    [at(1), request],
    [at(2), request],
    [at(1), { ...request, limit: 5 }],
    [at(1), { ...request, view: { includeDocs: true } }],
  ];
  const batches = await Promise.all(asked.map(([from, each]) => scans.share(from, each, scan)));
  expect(batches).toEqual(["offered", "scanned", "scanned", "scanned"]);
  scans.reset();
  expect(await scans.share(at(1), request, scan)).toBe("scanned");
});

test("only plain scans are predicted, and none for a while after one was left unused", async () => {
  const { env, scans, scan } = sharing();
  for (const view of [{ channels: ["a"] }, { filter: {} }, { attachments: true }])
    await scans.share(at(1), { ...request, view }, scan);
  expect(scans.predicted).toBeUndefined();
  await scans.share(at(1), request, scan);
  expect(scans.predicted).toBe(request);

  scans.offer(at(2), request, "offered");
  await yieldToEventLoop();
  expect(await scans.share(at(2), request, scan)).toBe("scanned");
  expect(scans.predicted).toBeUndefined();
  env.time += 1000;
  expect(scans.predicted).toBe(request);
});
