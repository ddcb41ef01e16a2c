// How a node paces its long copies and frees deleted ones, on a clock that the test moves.
import { mayPullSlowly } from "@shardfeed/core";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { env as realEnv } from "../../coordinator/test/env.js";
import { Throttle } from "../dist/copy/throttle.js";
import { Collector } from "../dist/gc/collector.js";
import { Compactor } from "../dist/gc/compactor.js";
import { slotName } from "../dist/storage/keys.js";

const env = { ...realEnv, now: () => Date.now() };
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

beforeEach(() => vi.useFakeTimers({ now: 0 }));
afterEach(() => vi.useRealTimers());

describe("the throttle", () => {
  /** Resolves with the times at which batches of the given durations began, when all were asked for at once. */
  async function startsOf(durations, { isWriting = false, backlogMs = 0, urgentAt = Infinity } = {}) {
    const throttle = new Throttle(
      { store: { isBacklogged: () => Date.now() < backlogMs }, synced: async () => {} },
      env,
    );
    if (isWriting) throttle.noteWrite();
    const starts = [];
    const mayWait = () => Date.now() < urgentAt;
    for (const ms of durations) void throttle.run(() => starts.push(Date.now()) && sleep(ms), mayWait);
    await vi.runAllTimersAsync();
    return starts;
  }

  test.each([
    ["runs batches together while nobody writes", [40, 40, 40], {}, [0, 0, 0]],
    ["rests after each batch while clients write", [40, 40, 40], { isWriting: true }, [0, 100, 200]],
    ["lets go of batches that have become urgent", [40, 40, 40], { isWriting: true, urgentAt: 50 }, [0, 100, 100]],
    ["does not let a stuck batch keep its turn", [60_000, 40], { isWriting: true }, [0, 500]],
    ["waits for the store's backlog", [40], { backlogMs: 300 }, [300]],
    ["does not wait for ever", [40], { backlogMs: Infinity }, [5000]],
  ])("%s", async (_, durations, options, expected) => {
    expect(await startsOf(durations, options)).toEqual(expected);
  });

  test.each([
    ["far behind, and gaining", { applied: { a: 4000 }, held: { a: 101_000 } }, true],
    ["far behind a busy writer", { applied: { a: 4000 }, held: { a: 103_000 } }, false],
    ["nearly there", { applied: { a: 95_000 }, held: { a: 100_000 } }, false],
  ])("judges a copy that is %s", (_, now, expected) => {
    expect(mayPullSlowly({ applied: {}, held: { a: 100_000 } }, now, 6000)).toBe(expected);
  });
});

test("a copy whose writes keep no old revisions compacts only once it has replaced nothing for five minutes", async () => {
  const compactedAt = [];
  const storage = { garbageBytes: 0, keys: {}, markDirty() {} };
  const sweeper = { hasWork: true, step: async () => false };
  const collector = new Collector({
    replica: { env },
    storage,
    sweeper,
    oldRevisions: { expire: async () => {} },
    documents: { counts: { bodyBytes: 0 } },
    compactor: { compact: () => compactedAt.push(Date.now()) },
  });
  for (let writes = 0; writes < 10; writes++) {
    await vi.advanceTimersByTimeAsync(1000);
    storage.garbageBytes += 2 ** 20;
    sweeper.sweptAt = Date.now();
    collector.review();
  }
  await vi.runAllTimersAsync();
  expect(compactedAt).toEqual([10_000 + 300_000]);
});

describe("the compactor", () => {
  /** `largeSlot` holds a gigabyte, and the others next to nothing. */
  function arrange(largeSlot = "") {
    const [pending, calls] = [new Set(), []];
    const store = {
      clear: async ({ gte }) => void calls.push(`clear ${gte}`),
      compact: async ({ gte, lt }) => void calls.push(`compact ${gte} ${lt}`),
      size: async ({ gte, lt }) => (gte <= `${largeSlot}.` && `${largeSlot}.` < lt ? 2 ** 30 : 0),
    };
    const disk = {
      store,
      put: (key) => pending.add(key),
      delete: (key) => pending.delete(key),
      synced: async () => {},
    };
    const compactions = () => calls.filter((call) => call.startsWith("compact"));
    return { compactor: new Compactor(disk, env), pending, calls, compactions };
  }

  test("clears each of many discarded copies, and compacts together all that follow the first", async () => {
    const { compactor, pending, calls, compactions } = arrange();
    for (let number = 0; number < 300; number++) {
      compactor.clear(slotName(number));
      await vi.advanceTimersByTimeAsync(1);
    }
    expect(pending.size).toBe(299);
    await vi.runAllTimersAsync();
    expect([calls.length, pending.size]).toEqual([302, 0]);
    expect(compactions()).toEqual(["compact 10. 10/", `compact 11. ${slotName(299)}/`]);
  });

  test("does not rewrite a large copy that lies between two others", async () => {
    const { compactor, compactions } = arrange("12");
    await Promise.all(["13", "10", "11"].map((slot) => compactor.compact(slot)));
    expect(compactions()).toEqual(["compact 10. 11/", "compact 13. 13/"]);
  });

  test("leaves a discarded copy for the next start if the node stops first", async () => {
    const { compactor, pending, calls } = arrange();
    compactor.clear("10");
    compactor.close();
    await vi.runAllTimersAsync();
    expect([calls, [...pending]]).toEqual([[], ["~garbage.10"]]);
  });
});
