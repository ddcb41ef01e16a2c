// The contract of `Store`, run on LevelDB and on the simulation's store, so that the two cannot drift apart.
import { openLevelStore } from "@shardfeed/node";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { MemoryStore } from "../../../test/simulation/memory-store.js";
import { useDir } from "../../../test/support/fixtures.js";
import { readAll, successor, withPrefix } from "../dist/storage/store.js";

const ALL = { gte: "", lt: "\u{10ffff}\u{10ffff}", limit: 10_000, bytesMax: 2 ** 30 };
const changes = (object) => new Map(Object.entries(object));
const byBytes = (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b));

/** Each function makes an empty disk, and returns a function that opens a store on that disk. */
const DISKS = {
  LevelDB() {
    const dir = useDir();
    return () => openLevelStore(dir);
  },
  memory() {
    const disk = new Map();
    return async () => new MemoryStore({ disk });
  },
};

describe.each(Object.keys(DISKS))("the %s store", (kind) => {
  async function useStore(open = DISKS[kind]()) {
    const store = await open();
    onTestFinished(() => store.close());
    return store;
  }

  test("begins empty, and keeps what was written when it is opened again", async () => {
    const open = DISKS[kind]();
    const first = await open();
    expect(await first.entries(ALL)).toEqual([]);
    await first.write(changes({ a: "1", b: "2", empty: "" }));
    await first.write(changes({}));
    await first.write(changes({ a: "é\u{1f600}\ufffd\0", b: undefined, never: undefined }));
    await first.close();
    const second = await useStore(open);
    expect(["a", "b", "empty"].map((key) => second.get(key))).toEqual(["é\u{1f600}\ufffd\0", undefined, ""]);
    expect(await second.values(ALL)).toEqual(["é\u{1f600}\ufffd\0", ""]);
  });

  test("keeps any bytes", async () => {
    const store = await useStore();
    const bytes = Uint8Array.from({ length: 70_000 }, (_, index) => index % 256);
    await store.write(changes({ some: bytes.subarray(3), none: new Uint8Array() }));
    expect(Buffer.compare(await store.getBytes("some"), bytes.subarray(3))).toBe(0);
    expect(await store.getBytes("none")).toHaveLength(0);
    expect(await store.getBytes("absent")).toBeUndefined();
  });

  test("tells apart long keys that differ in a last character of several bytes", async () => {
    const store = await useStore();
    const keys = Array.from({ length: 300 }, (_, length) => ["", "€", "₭"].map((end) => "k".repeat(length + 1) + end));
    await store.write(new Map(keys.flat().map((key) => [key, key])));
    expect(keys.flat().map((key) => store.get(key))).toEqual(keys.flat());
  });

  test("keeps values of any length whose characters take several bytes", async () => {
    const store = await useStore();
    const values = [1, 1018, 1019, 1023, 1024, 16_384, 16_385, 524_288, 524_289].flatMap((length) =>
      ["x", "é", "€"].map((char) => char.repeat(length)),
    );
    await store.write(new Map(values.map((value, at) => [`k${at}`, value])));
    expect(values.map((_, at) => store.get(`k${at}`))).toEqual(values);
  });

  test.each([10, 3_000_000])("does not repeat a write of %i bytes with a later one", async (length) => {
    const store = await useStore();
    await store.write(changes({ "a.1": "x".repeat(length) }));
    await store.clear(withPrefix("a."));
    await store.write(changes({ b: "1" }));
    await store.write(changes({ c: "2" }));
    expect((await store.entries(ALL)).map(([key]) => key)).toEqual(["b", "c"]);
  });

  test("stops at the value that passes the byte limit, and always gives one", async () => {
    const store = await useStore();
    await store.write(new Map([..."abcde"].map((key) => [key, key.repeat(1000)])));
    const readKeys = async (options) => (await store.entries({ ...ALL, ...options })).map(([key]) => key).join("");
    expect(await readKeys({ bytesMax: 1 })).toBe("a");
    expect(await readKeys({ bytesMax: 2500 })).toBe("abc");
    expect(await readKeys({ bytesMax: 2500, reverse: true })).toBe("edc");
    expect(await store.values({ ...ALL, bytesMax: 1500 })).toHaveLength(2);
  });

  test("a read sees all of a write or none", async () => {
    const store = await useStore();
    const round = (value) => new Map(Array.from({ length: 200 }, (_, index) => [`k${index}`, String(value)]));
    await store.write(round(0));
    for (let value = 1; value <= 20; value++) {
      const [, values] = await Promise.all([store.write(round(value)), store.values(ALL)]);
      expect(values).toEqual(Array(200).fill(values[0]));
    }
  });

  test("pages through a prefix, and gives back the space of what is cleared", async () => {
    const store = await useStore();
    const range = withPrefix("p.");
    const rows = Array.from({ length: 2500 }, (_, index) => [String(index).padStart(4, "0"), `value ${index}`]);
    await store.write(new Map([["p", "before"], ["p/", "after"], ...rows.map(([key, value]) => [`p.${key}`, value])]));
    expect(await readAll(store, "p.")).toEqual(rows);
    await store.compact(range);
    const full = await store.size(range);
    await store.clear(range);
    await store.compact(range);
    expect(await store.size(range)).toBeLessThan(full / 10);
    expect(await store.values(ALL)).toEqual(["before", "after"]);
  });

  test("agrees with a list sorted by UTF-8 bytes", async () => {
    const store = await useStore();
    // U+FFFD sorts before an emoji in UTF-8, and after it in UTF-16.
    const word = fc.string({
      unit: fc.constantFrom("\0", "a", "é", "\ufffd", "\u{1f600}"),
      minLength: 1,
      maxLength: 2,
    });
    const key = fc.oneof(word, word.map(successor));
    const range = fc.record({ gte: key, lt: key });
    const step = fc.record({
      write: fc.array(fc.tuple(key, fc.option(fc.string({ unit: "binary" }), { nil: undefined }))),
      clear: fc.option(range, { freq: 2 }),
      read: range,
      reverse: fc.boolean(),
      limit: fc.integer({ min: 0, max: 6 }),
      get: key,
    });
    const property = fc.asyncProperty(fc.array(step, { minLength: 1 }), async (steps) => {
      await store.clear(ALL);
      const model = new Map();
      const keysIn = ({ gte, lt }) =>
        [...model.keys()].filter((each) => byBytes(each, gte) >= 0 && byBytes(each, lt) < 0).sort(byBytes);
      for (const { write, clear, read, reverse, limit, get } of steps) {
        await store.write(new Map(write));
        for (const [each, value] of write) value === undefined ? model.delete(each) : model.set(each, value);
        if (clear) await store.clear(clear);
        for (const each of clear ? keysIn(clear) : []) model.delete(each);
        const keys = (reverse ? keysIn(read).reverse() : keysIn(read)).slice(0, limit);
        const options = { ...ALL, ...read, reverse, limit };
        expect(await store.entries(options)).toEqual(keys.map((each) => [each, model.get(each)]));
        expect(await store.values(options)).toEqual(keys.map((each) => model.get(each)));
        expect(store.get(get)).toBe(model.get(get));
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 50 });
  });
});

test("LevelDB refuses a write that waited while the store closed", async () => {
  const store = await openLevelStore(useDir());
  const closing = store.close();
  await expect(store.write(changes({ a: "1" }))).rejects.toThrow("not open");
  await closing;
});
