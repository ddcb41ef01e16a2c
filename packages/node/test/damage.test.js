// A node's store must give the right data or fail, whether its files are damaged while it is closed or open.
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

function useCopyOfOriginal() {
  const dir = useDir();
  cpSync(original, dir, { recursive: true });
  return dir;
}

async function useStore(dir, onFailure) {
  const store = await openLevelStore(dir, onFailure);
  onTestFinished(() => store.close());
  return store;
}

async function expectIntact(store, description) {
  expect(await store.entries(ALL), description).toEqual([...model].sort(([a], [b]) => (a < b ? -1 : 1)));
  expect(
    [...model.keys()].map((key) => store.get(key)),
    description,
  ).toEqual([...model.values()]);
}

/** A store with one table. `corrupt` changes that as a failing disk would, leaving its modification time alone. */
async function useCorruptibleStore(value) {
  const dir = useDir();
  const first = await openLevelStore(dir);
  await first.write(new Map(Array.from({ length: 100 }, (_, index) => [`key${100 + index}`, value(index)])));
  await first.compact(ALL);
  await first.close();
  const [path] = filesOf(dir, "table");
  utimesSync(path, 1, 1);
  const failures = [];
  const store = await useStore(dir, (error) => failures.push(error));
  const corrupt = (text, bytes) => {
    overwrite(path, readFileSync(path).indexOf(text), Buffer.from(bytes));
    utimesSync(path, 1, 1);
  };
  return { dir, store, failures, corrupt };
}

test("after any damage to a closed store, it gives the right data or refuses, also at the next try", async () => {
  const outcomes = { intact: 0, refused: 0 };
  for (const each of damageCases(Number(process.env.DAMAGE_ROUNDS ?? 8))) {
    const dir = useCopyOfOriginal();
    const description = damage(dir, each);
    const opened = await openLevelStore(dir).catch((error) => error);
    if (opened instanceof Error) {
      outcomes.refused++;
      expect(opened.message, description).toMatch(ADVICE);
      expect(opened.message, description).toContain(dir);
      await expect(openLevelStore(dir), description).rejects.toThrow(ADVICE);
    } else {
      outcomes.intact++;
      await expectIntact(opened, description).finally(() => opened.close());
    }
    rmSync(dir, { recursive: true });
  }
  expect(outcomes.refused).toBeGreaterThan(outcomes.intact);
});

test("what a crash leaves is not damage: a torn write, a half-written table and manifest, a torn COMMITS", async () => {
  const longer = useCopyOfOriginal();
  const store = await openLevelStore(longer);
  await store.write(new Map([["unacknowledged", filler(0, 100_000)]]));
  const [torn] = filesOf(longer, "log").map((path) => readFileSync(path));
  await store.close();
  for (const length of [3, 7, 1000, 32_768, 40_000]) {
    const dir = useCopyOfOriginal();
    await (await openLevelStore(dir)).close();
    const manifest = filesOf(dir, "manifest")[0];
    const log = filesOf(longer, "log")[0].replace(longer, dir);
    writeFileSync(log, torn.subarray(0, length));
    writeFileSync(manifest, torn.subarray(0, 20), { flag: "a" });
    writeFileSync(join(dir, "000099.ldb"), readFileSync(filesOf(dir, "table")[0]).subarray(0, length));
    truncateSync(join(dir, "COMMITS"), length % 20);
    await expectIntact(await useStore(dir), `torn at ${length}`);
  }
});

test("a bad record in the middle of the log is found without the file COMMITS", async () => {
  const dir = useCopyOfOriginal();
  rmSync(join(dir, "COMMITS"));
  overwrite(filesOf(dir, "log")[0], 100, Buffer.from("?"));
  await expect(openLevelStore(dir)).rejects.toThrow(/record at byte 0 of \d+\.log fails its checksum/);
});

test("a value that is corrupted in an open store fails its read, and every call after it", async () => {
  const { dir, store, corrupt } = await useCorruptibleStore((index) => filler(index, 400));
  corrupt(filler(50, 400).slice(20, 40), "?");
  expect(() => store.get("key150")).toThrow(/a value fails its checksum/);
  await expect(store.write(new Map([["a", "b"]]))).rejects.toThrow(ADVICE);
  await store.close();
  await expect(openLevelStore(dir)).rejects.toThrow(/an earlier run found/);
});

test("a scan does not return a value that is corrupted", async () => {
  const { store, corrupt } = await useCorruptibleStore((index) => filler(index, 400));
  corrupt(filler(50, 400).slice(20, 40), "?");
  await expect(store.values(ALL)).rejects.toThrow(ADVICE);
});

test.each([{ limit: 60 }, { bytesMax: 25_000 }, { limit: 60, reverse: true }])(
  "a scan that stops at %j does not step over an unreadable block",
  async (options) => {
    const { store, corrupt } = await useCorruptibleStore((index) => filler(index, 400));
    corrupt(filler(45, 400).slice(20, 40), Buffer.alloc(200, 0xff));
    await expect(store.values({ ...ALL, ...options })).rejects.toThrow(/is damaged \(Corruption/);
  },
);

test("a corrupted key is found although nothing reads it", async () => {
  const { failures, corrupt } = await useCorruptibleStore(String);
  corrupt("key100", "kex");
  expect((await until(() => failures[0])).message).toMatch(/block at byte 0 of \d+\.ldb fails its checksum/);
});

test("a compaction does not hide damage under new checksums", async () => {
  const { dir, store, corrupt } = await useCorruptibleStore(String);
  await store.write(new Map([["key150", "newer"]]));
  corrupt("key100", "kex");
  await store.compact(ALL).catch(() => undefined);
  await store.close();
  await expect(openLevelStore(dir)).rejects.toThrow(ADVICE);
});

test("a LevelDB of some other program is refused, and not called damaged", async () => {
  const dir = useDir();
  const old = new Level(dir);
  await old.put("!identity", '{"version":1,"name":"node1"}');
  await old.close();
  await expect(openLevelStore(dir)).rejects.toThrow(/holds a LevelDB that is not a node/);
});
