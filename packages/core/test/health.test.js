import { agreedDate, HEALTHY_DISK, nextDiskHealth } from "@shardfeed/core";
import { expect, test } from "vitest";

const NO_PEER = Number.POSITIVE_INFINITY;

test.each([
  ["is late, but not yet overdue", 1400, 2, false],
  ["is overdue beside a quick peer", 1500, 2, true],
  ["is overdue, and no peer has synced", 60_000, NO_PEER, false],
  ["is as slow as its peers'", 5000, 4000, false],
  ["hangs beside slow peers", 8000, 1000, true],
])("a commit that %s", (_, commitMs, peerSyncMs, stalled) => {
  expect(nextDiskHealth(HEALTHY_DISK, { now: 0, commitMs, peerSyncMs }).stalled).toBe(stalled);
});

test("a stalled disk comes back once it has kept up for a while, and for twice as long after a relapse", () => {
  let health = HEALTHY_DISK;
  const stalledAt = (now, commitMs) => {
    health = nextDiskHealth(health, { now, commitMs, peerSyncMs: 2 });
    return health.stalled;
  };
  expect([stalledAt(0, 2000), stalledAt(3000, 1000), stalledAt(7999, 0), stalledAt(8000, 0)]).toEqual([
    true,
    true,
    true,
    false,
  ]);
  expect([stalledAt(10_000, 2000), stalledAt(19_999, 0), stalledAt(20_000, 0)]).toEqual([true, true, false]);
  expect([stalledAt(90_000, 2000), stalledAt(95_000, 0)]).toEqual([true, false]);
});

test("a stalled disk comes back when the others have become as slow", () => {
  const stalled = nextDiskHealth(HEALTHY_DISK, { now: 0, commitMs: 2000, peerSyncMs: 2 });
  expect(nextDiskHealth(stalled, { now: 5000, commitMs: 4000, peerSyncMs: 3000 }).stalled).toBe(false);
});

test.each([
  ["alone", 50_000, [], 50_000],
  ["close to the others", 50_500, [50_000, 50_100], 50_500],
  ["ahead", 110_000, [50_000, 50_100, 50_200], 50_100],
  ["behind", 0, [50_000, 50_100, 50_200], 50_000],
  ["beside one that is ahead", 50_000, [110_000], 50_000],
  ["ahead of its only peer", 110_000, [50_000], 50_000],
])("the agreed time of a clock that is %s", (_, own, peers, agreed) => {
  expect(agreedDate(own, peers)).toBe(agreed);
});
