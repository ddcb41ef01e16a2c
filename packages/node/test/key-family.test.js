// `KeyFamily` and its `HashSet` must save look-ups of absent names, and never miss a name that is stored.
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { MemoryStore } from "../../../test/simulation/memory-store.js";
import { env as realTime } from "../../coordinator/test/env.js";
import { GroupCommit } from "../dist/storage/group-commit.js";
import { HashSet } from "../dist/storage/hash-set.js";
import { KeyFamily } from "../dist/storage/key-family.js";

const env = { ...realTime, soon: setImmediate };
const yieldToEventLoop = () => new Promise(setImmediate);
const names = (prefix, count) => Array.from({ length: count }, (_, index) => prefix + index);

function createFamily(stored, { bytesLeft = 2 ** 20, missesMax = 3 } = {}) {
  const store = new MemoryStore({ disk: new Map(stored.map((name) => [`d${name}`, "old"])), pause: yieldToEventLoop });
  const lookUps = vi.spyOn(store, "get");
  const disk = new GroupCommit(store, env, expect.unreachable);
  const hashes = { seed: 1, bytesLeft };
  return { family: new KeyFamily({ disk, hashes, missesMax }, "d", stored.length === 0), disk, hashes, lookUps };
}

test("a set has no false negatives, and keeps within its pool", () => {
  fc.assert(
    fc.property(fc.integer(), fc.array(fc.string({ unit: "binary" }), { maxLength: 200, size: "max" }), (seed, all) => {
      const pool = { seed, bytesLeft: 512 };
      const set = new HashSet(pool);
      const taken = all.filter((name) => set.add(name));
      expect(taken.filter((name) => !set.mayHave(name))).toEqual([]);
      expect(pool.bytesLeft).toBeGreaterThanOrEqual(0);
      set.release();
      expect(pool.bytesLeft).toBe(512);
    }),
  );
});

test("a new family asks the store only for what was put", async () => {
  const { family, disk, lookUps } = createFamily([]);
  for (const name of names("in", 1000)) family.put(name, "new");
  await disk.synced();
  expect(names("out", 1000).filter((name) => family.get(name))).toEqual([]);
  expect(lookUps).not.toHaveBeenCalled();
  expect(names("in", 1000).every((name) => family.get(name) === "new")).toBe(true);
});

test("a family from an earlier run loads its names after some misses, and loses none that are put meanwhile", async () => {
  const old = names("old", 2500);
  const { family, disk, lookUps } = createFamily(old);
  const added = [];
  for (let round = 0; round < 40; round++) {
    // These sort before the names that have been read already.
    added.push(`added${round}`);
    expect(family.get(added.at(-1))).toBeUndefined();
    family.put(added.at(-1), "new");
    await yieldToEventLoop();
  }
  await disk.synced();
  lookUps.mockClear();
  expect(family.get("absent")).toBeUndefined();
  expect(lookUps).not.toHaveBeenCalled();
  expect([...old, ...added].filter((name) => family.get(name) === undefined)).toEqual([]);
});

test("a family that outgrows the pool gives its memory back, and asks the store", async () => {
  const { family, disk, hashes } = createFamily([], { bytesLeft: 256 });
  for (const name of names("in", 100)) family.put(name, "new");
  await disk.synced();
  expect(hashes.bytesLeft).toBe(256);
  expect(names("in", 100).filter((name) => family.get(name) !== "new")).toEqual([]);
});
