import { cpSync, readFileSync, rmSync, truncateSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { openLevelStore } from "@shardfeed/node";
import { Level } from "level";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { damage, damageCases, filesOf, filler, overwrite } from "../../../test/support/damage.js";
import { useDir } from "../../../test/support/fixtures.js";
import { makeTempDir, removeTempDir } from "../../../test/support/processes.js";
import { until } from "../../../test/support/until.js";

const ALL = { gte: "", lt: "~", limit: 10_000, bytesMax: 2 ** 30 };
const ADVICE = /is damaged \(.+\)\. To recover, move the directory away and start the node empty under the same name/;
const model = new Map();
let original;

// Each opening turns the last log into a table, so this leaves two tables and a log of several blocks.
beforeAll(async () => {
  original = makeTempDir();
  for (let run = 0; run < 3; run++) {
    const store = await openLevelStore(original);
    for (let commit = 0; commit < 20; commit++) {
      const changes = new Map();
      for (let index = 0; index < 15; index++) {
        const key = `key${(run * 200 + commit * 15 + index) * 7}`;
        changes.set(key, index === 0 ? undefined : filler(`${run} ${key}`, 400));
      }
      await store.write(changes);
      for (const [key, value] of changes) value === undefined ? model.delete(key) : model.set(key, value);
    }
    await store.close();
  }
});
afterAll(() => removeTempDir(original));

function useCopy() {
  const dir = useDir();
  cpSync(original, dir, { recursive: true });
  return dir;
}

async function useStore(dir, onFailure) {
  const store = await openLevelStore(dir, onFailure);
  onTestFinished(() => store.close());
  return store;
}

async function expectWhole(store, what) {
  expect(await store.entries(ALL), what).toEqual([...model].sort(([a], [b]) => (a < b ? -1 : 1)));
  expect(
    [...model.keys()].map((key) => store.get(key)),
    what,
  ).toEqual([...model.values()]);
}

/** A store with one table, and a way to change that table as a disk does: with no trace in its time of change. */
async function useRottingStore(value) {
  const dir = useDir();
  const first = await openLevelStore(dir);
  await first.write(new Map(Array.from({ length: 100 }, (_, index) => [`key${100 + index}`, value(index)])));
  await first.compact(ALL);
  await first.close();
  const [path] = filesOf(dir, "table");
  utimesSync(path, 1, 1);
  const failures = [];
  const store = await useStore(dir, (error) => failures.push(error));
  const rot = (text, bytes) => {
    overwrite(path, readFileSync(path).indexOf(text), Buffer.from(bytes));
    utimesSync(path, 1, 1);
  };
  return { dir, store, failures, rot };
}

test("after any damage to a closed store, it gives the right data or refuses, also at the next try", async () => {
  const outcomes = { whole: 0, refused: 0 };
  for (const each of damageCases(Number(process.env.DAMAGE_ROUNDS ?? 8))) {
    const dir = useCopy();
    const what = damage(dir, each);
    const opened = await openLevelStore(dir).catch((error) => error);
    if (opened instanceof Error) {
      outcomes.refused++;
      expect(opened.message, what).toMatch(ADVICE);
      expect(opened.message, what).toContain(dir);
      await expect(openLevelStore(dir), what).rejects.toThrow(ADVICE);
    } else {
      outcomes.whole++;
      await expectWhole(opened, what).finally(() => opened.close());
    }
    rmSync(dir, { recursive: true });
  }
  expect(outcomes.refused).toBeGreaterThan(outcomes.whole);
});

test("what a crash leaves is no damage: a torn write, a half-written table and manifest, a torn mark", async () => {
  const longer = useCopy();
  const store = await openLevelStore(longer);
  await store.write(new Map([["unacknowledged", filler(0, 100_000)]]));
  const [torn] = filesOf(longer, "log").map((path) => readFileSync(path));
  await store.close();
  for (const length of [3, 7, 1000, 32_768, 40_000]) {
    const dir = useCopy();
    await (await openLevelStore(dir)).close();
    const manifest = filesOf(dir, "manifest")[0];
    const log = filesOf(longer, "log")[0].replace(longer, dir);
    writeFileSync(log, torn.subarray(0, length));
    writeFileSync(manifest, torn.subarray(0, 20), { flag: "a" });
    writeFileSync(join(dir, "000099.ldb"), readFileSync(filesOf(dir, "table")[0]).subarray(0, length));
    truncateSync(join(dir, "COMMITS"), length % 20);
    await expectWhole(await useStore(dir), `torn at ${length}`);
  }
});

test("a bad record in the middle of the log is found without the mark", async () => {
  const dir = useCopy();
  rmSync(join(dir, "COMMITS"));
  overwrite(filesOf(dir, "log")[0], 100, Buffer.from("?"));
  await expect(openLevelStore(dir)).rejects.toThrow(/record at byte 0 of \d+\.log fails its checksum/);
});

test("a value that rots in an open store fails its read, and every call after it", async () => {
  const { dir, store, rot } = await useRottingStore((index) => filler(index, 400));
  rot(filler(50, 400).slice(20, 40), "?");
  expect(() => store.get("key150")).toThrow(/a value fails its checksum/);
  await expect(store.write(new Map([["a", "b"]]))).rejects.toThrow(ADVICE);
  await store.close();
  await expect(openLevelStore(dir)).rejects.toThrow(/an earlier run found/);
});

test("a scan does not return a value that has rotted", async () => {
  const { store, rot } = await useRottingStore((index) => filler(index, 400));
  rot(filler(50, 400).slice(20, 40), "?");
  await expect(store.values(ALL)).rejects.toThrow(ADVICE);
});

test.each([{ limit: 60 }, { bytesMax: 25_000 }, { limit: 60, reverse: true }])(
  "a scan that stops at %j does not step over an unreadable block",
  async (options) => {
    const { store, rot } = await useRottingStore((index) => filler(index, 400));
    rot(filler(45, 400).slice(20, 40), Buffer.alloc(200, 0xff));
    await expect(store.values({ ...ALL, ...options })).rejects.toThrow(/is damaged \(Corruption/);
  },
);

test("a key that rots is found though nothing reads it", async () => {
  const { failures, rot } = await useRottingStore(String);
  rot("key100", "kex");
  expect((await until(() => failures[0])).message).toMatch(/block at byte 0 of \d+\.ldb fails its checksum/);
});

test("a compaction does not pass damage off as good", async () => {
  const { dir, store, rot } = await useRottingStore(String);
  await store.write(new Map([["key150", "newer"]]));
  rot("key100", "kex");
  await store.compact(ALL).catch(() => undefined);
  await store.close();
  await expect(openLevelStore(dir)).rejects.toThrow(ADVICE);
});

test("data without checksums is refused by its version, and not called damaged", async () => {
  const dir = useDir();
  const old = new Level(dir);
  await old.put("!identity", '{"version":1,"name":"node1"}');
  await old.close();
  await expect(openLevelStore(dir)).rejects.toThrow(/storage version 1, and this program reads version 2/);
});
