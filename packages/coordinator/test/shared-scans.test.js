import { expect, test, vi } from "vitest";
import { SharedScans } from "../dist/feed/shared-scans.js";

const nextTurn = () => new Promise(setImmediate);
const order = { limit: 10, bytesMax: 1000, view: {} };
const at = (seq) => ({ clock: { a: seq } });

function sharing() {
  const env = { time: 0, now: () => env.time, soon: setImmediate };
  return { env, scans: new SharedScans(env), scan: vi.fn(async () => "scanned") };
}

test("the batch that came with a move serves the listeners at its place, and no others", async () => {
  const { scans, scan } = sharing();
  scans.offer(at(1), order, "offered");
  const asked = [
    [at(1), order],
    [at(2), order],
    [at(1), { ...order, limit: 5 }],
    [at(1), { ...order, view: { includeDocs: true } }],
  ];
  const batches = await Promise.all(asked.map(([from, each]) => scans.share(from, each, scan)));
  expect(batches).toEqual(["offered", "scanned", "scanned", "scanned"]);
  scans.reset();
  expect(await scans.share(at(1), order, scan)).toBe("scanned");
});

test("only plain scans are foreseen, and none for a while after one was made in vain", async () => {
  const { env, scans, scan } = sharing();
  for (const view of [{ channels: ["a"] }, { filter: {} }, { attachments: true }])
    await scans.share(at(1), { ...order, view }, scan);
  expect(scans.foreseen).toBeUndefined();
  await scans.share(at(1), order, scan);
  expect(scans.foreseen).toBe(order);

  scans.offer(at(2), order, "offered");
  await nextTurn();
  expect(await scans.share(at(2), order, scan)).toBe("scanned");
  expect(scans.foreseen).toBeUndefined();
  env.time += 1000;
  expect(scans.foreseen).toBe(order);
});
