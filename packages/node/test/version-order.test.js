// LevelDB 1.20 can put a key's versions out of order (see storage/write-queue.ts). The store must prevent that, and
// must notice if another program has let it happen.
import { randomBytes } from "node:crypto";
import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import { openLevelStore } from "@shardfeed/node";
import { Level } from "level";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { useDir } from "../../../test/support/fixtures.js";
import { until } from "../../../test/support/until.js";
import { appendChecksum } from "../dist/storage/integrity/checksum.js";
import { withPrefix } from "../dist/storage/store.js";

const MIB = 1024 * 1024;
const LIMITS = { limit: 1000, bytesMax: 2 ** 30 };
const changes = (object) => new Map(Object.entries(object));
const megabyte = () => randomBytes(750_000).toString("base64");

async function useStore(dir = useDir()) {
  const store = await openLevelStore(dir);
  onTestFinished(() => store.close());
  return store;
}

/** Replaces a method of every LevelDB for one test. The replacement is given the real call, and its arguments. */
function intercept(method, replacement) {
  const real = Level.prototype[method];
  const spy = vi.spyOn(Level.prototype, method).mockImplementation(function (...args) {
    return replacement(() => real.apply(this, args), this, ...args);
  });
  onTestFinished(() => spy.mockRestore());
  return spy;
}

/** A promise, `opened`, that the test resolves with `open`. It also resolves at the end, so the store can close. */
function useGate() {
  const gate = {};
  gate.opened = new Promise((resolve) => (gate.open = resolve));
  onTestFinished(() => gate.open());
  return gate;
}

/** Whether `promise` settles during 200 other calls. A slow machine can only turn a true into a false. */
async function settlesSoon(promise, store) {
  let settled = false;
  promise.then(() => (settled = true));
  for (let call = 0; call < 200; call++) await store.size(withPrefix("a"));
  return settled;
}

describe("an open store", () => {
  /**
   * Rewrites a key while `work` runs, and returns the version that is then read, with the result of `work`. The sizes
   * are such that a compaction under an old snapshot would end a table between two versions of the key.
   */
  async function rewriteKeyDuring(store, work) {
    for (let i = 1; i <= 9; i++) await store.write(changes({ [`11.b${i}`]: megabyte() }));
    await store.compact(withPrefix("11."));
    await store.write(new Map(Array.from({ length: 20_000 }, (_, i) => [`13.${i}`, "x"])));
    await store.compact({ gte: "11.", lt: "14." });
    const gate = useGate();
    intercept("_iterator", (make) => {
      const iterator = make();
      const nextv = iterator._nextv.bind(iterator);
      iterator._nextv = (...args) => gate.opened.then(() => nextv(...args));
      return iterator;
    });
    intercept("_clear", (clear, db) => {
      const snapshot = db.snapshot();
      return gate.opened.then(clear).finally(() => snapshot.close());
    });
    const working = work();
    await yieldToEventLoop();
    for (let n = 1; n <= 10; n++) await store.write(changes({ "11.a": "x", "12.k": `${n}:${megabyte()}` }));
    await store.compact(withPrefix("11."));
    gate.open();
    return [store.get("12.k").split(":")[0], await working];
  }

  test("keeps the last version of a key that is rewritten during a slow clear", async () => {
    const store = await useStore();
    expect(await rewriteKeyDuring(store, () => store.clear(withPrefix("13.")))).toEqual(["10", undefined]);
    expect(await store.values({ ...withPrefix("13."), ...LIMITS })).toEqual([]);
  });

  test("keeps it during a slow scan, which delays no write and sees none that came later", async () => {
    const store = await useStore();
    const [version, rows] = await rewriteKeyDuring(store, () => store.entries({ gte: "11.", lt: "13.", ...LIMITS }));
    expect(version).toBe("10");
    expect(rows.map(([key]) => key)).toEqual(Array.from({ length: 9 }, (_, i) => `11.b${i + 1}`));
  });

  test.each([
    ["write", (store) => store.write(changes({ a: "3" }))],
    ["clear", (store) => store.clear(withPrefix("a"))],
    ["compaction", (store) => store.compact(withPrefix("a"))],
  ])("lets one write pass a slow look-up, and makes the next %s wait", async (_, next) => {
    const store = await useStore();
    await store.write(changes({ a: "1" }));
    const gate = useGate();
    intercept("_get", (get) => get().finally(() => gate.opened));
    const reading = store.getBytes("a");
    await store.write(changes({ a: "2" }));
    const waiting = next(store);
    expect(await settlesSoon(waiting, store)).toBe(false);
    expect(await store.values({ ...withPrefix("a"), ...LIMITS })).toEqual(["2"]);
    gate.open();
    await waiting;
    expect(String(await reading)).toBe("1");
  });

  test("holds commits until a compaction has set the write buffer aside, and no longer", async () => {
    const store = await useStore();
    const [start, end] = [useGate(), useGate()];
    const spy = intercept("compactRange", (compact) => start.opened.then(compact).then(() => end.opened));
    const compacting = store.compact(withPrefix("a"));
    await until(() => spy.mock.calls.length > 0);
    const writing = store.write(changes({ a: "1" }));
    expect(await settlesSoon(writing, store)).toBe(false);
    start.open();
    await writing;
    await store.write(changes({ a: "2" }));
    end.open();
    await compacting;
    expect(store.get("a")).toBe("2");
  });

  test("finishes queued writes before it closes, and fails an unfinished clear", async () => {
    const dir = useDir();
    const store = await openLevelStore(dir);
    await store.write(new Map(Array.from({ length: 5000 }, (_, i) => [`c${i}`, "x"])));
    const work = [store.clear(withPrefix("c")), store.write(changes({ a: "1" })), store.write(changes({ a: "2" }))];
    const outcomes = await Promise.allSettled([...work, store.close()]);
    expect(outcomes.map(({ status }) => status)).toEqual(["rejected", "fulfilled", "fulfilled", "fulfilled"]);
    expect((await useStore(dir)).get("a")).toBe("2");
  });
});

describe("a store that was written without the write queue", () => {
  /** Long enough to fill a block, so that a table can end after its deletion too. */
  const KEY = "k".repeat(2000);
  const STALE = /is damaged \(a LevelDB compaction has brought back an overwritten or deleted version of the key "kkk/;
  const CASES = [
    { older: "old", newer: "new" },
    { older: "old", newer: undefined },
    { older: undefined, newer: "new" },
  ];

  async function withPlainLevel(dir, work) {
    const db = new Level(dir, { maxFileSize: MIB, blockSize: 1024, compression: false });
    await db.open();
    try {
      return await work(db);
    } finally {
      await db.close();
    }
  }
  const set = (db, key, value) => (value === undefined ? db.del(key) : db.put(key, appendChecksum(value)));
  const flush = (db) => db.compactRange("~", "~");
  /** Moves the table with the newer version down a level, and leaves the other. */
  const invert = (db) => db.compactRange("a", "a");

  /** Leaves the two versions of `KEY` in neighbouring tables of level 1, in a store that has passed the check before. */
  async function useStoreAtRisk({ older, newer }, then = () => undefined) {
    const dir = useDir();
    const store = await openLevelStore(dir);
    await store.write(changes({ z: "x" }));
    await store.close();
    await withPlainLevel(dir, async (db) => {
      await db.compactRange("z", "z");
      for (const keys of [["a"], ["j", "l"], ["y"]]) {
        for (const key of keys) await set(db, key, "x");
        await flush(db);
      }
      await Promise.all([set(db, "a", "x"), set(db, KEY, older), set(db, "y", "x")]);
      await flush(db);
      const snapshot = db.snapshot();
      await Promise.all([set(db, "b", "x".repeat(MIB - 1000)), set(db, KEY, newer)]);
      await db.compactRange("b", "b");
      await snapshot.close();
      await then(db);
    });
    return dir;
  }

  test.each(CASES)("is refused, each time, once $older has come back in place of $newer", async (versions) => {
    const dir = await useStoreAtRisk(versions, invert);
    await expect(openLevelStore(dir)).rejects.toThrow(STALE);
    expect(await withPlainLevel(dir, (db) => db.getSync(KEY)?.slice(0, 3))).toBe(versions.older);
    await expect(openLevelStore(dir)).rejects.toThrow(STALE);
  });

  test.each(CASES)("is made safe while $older could still come back in place of $newer", async (versions) => {
    const dir = await useStoreAtRisk(versions);
    await (await openLevelStore(dir)).close();
    await withPlainLevel(dir, invert);
    const store = await useStore(dir);
    expect(store.get(KEY)).toBe(versions.newer);
    await store.compact({ gte: "a", lt: "~" });
    expect(store.get(KEY)).toBe(versions.newer);
  });

  test.each([
    ["in the log", () => undefined],
    ["in a table", flush],
  ])("opens if a later write %s hides the inverted versions", async (_, then) => {
    const dir = await useStoreAtRisk(CASES[0], async (db) => {
      await invert(db);
      await set(db, KEY, "last");
      await then(db);
    });
    expect((await useStore(dir)).get(KEY)).toBe("last");
  });
});
