// The contract of `CatalogStore`, and `Catalog` on top of it, run on the embedded store and on etcd.
import { randomUUID } from "node:crypto";
import { Catalog, openEmbeddedStore } from "@shardfeed/catalog";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { hasEtcd, startEtcd } from "../../../test/support/etcd.js";
import { useDir } from "../../../test/support/fixtures.js";
import { recordOf, set, useEtcdStore } from "./stores.js";

/** `createStorage` returns a function that opens the same store each time it is called. */
function contract(createStorage) {
  test("a swap is made only from the present value, and the listener sees it made", async () => {
    const store = await createStorage()();
    const notified = [];
    store.watch((key) => notified.push([key, store.entries.get(key)]));

    expect(await store.swap([{ key: "a", from: "1", to: "2" }])).toBe(false);
    expect(await store.swap([{ key: "a", from: undefined, to: "" }])).toBe(true);
    expect(await store.swap([{ key: "a", from: undefined, to: "2" }])).toBe(false);
    expect(await store.swap([{ key: "a", from: "", to: "2" }])).toBe(true);
    expect(await store.swap([{ key: "a", from: "2", to: undefined }])).toBe(true);
    expect(await store.swap([{ key: "a", from: "", to: "3" }])).toBe(false);

    expect(notified).toEqual(["", "2", undefined].map((value) => ["a", value]));
    await store.close();
  });

  test("several swaps are made all at once or not at all", async () => {
    const store = await createStorage()();
    const seen = [];
    store.watch(() => seen.push(`${store.entries.get("a")} ${store.entries.get("b")}`));
    const both = (from) => [
      { key: "a", to: "1" },
      { key: "b", from, to: "2" },
    ];

    expect(await store.swap(both("0"))).toBe(false);
    expect(await store.swap(both(undefined))).toBe(true);

    expect(seen).toEqual(["1 2", "1 2"]);
    await store.close();
  });

  test("of racing swaps one wins", async () => {
    const store = await createStorage()();
    const made = await Promise.all([..."0123456789"].map((to) => store.swap([{ key: "a", to }])));
    expect(made.filter(Boolean)).toHaveLength(1);
    expect(store.entries.get("a")).toBe(String(made.indexOf(true)));
    await store.close();
  });

  test("any text survives reopening", async () => {
    const open = createStorage();
    const pairs = [
      ["__proto__", "x"],
      ["a/b c+é😀", '"\n\0😀'],
      ["large", "é".repeat(100_000)],
    ];
    const first = await open();
    for (const [key, value] of pairs) await set(first, key, value);
    await first.close();

    const second = await open();
    await second.refresh();
    expect(pairs.map(([key]) => [key, second.entries.get(key)])).toEqual(pairs);
    await second.close();
  });

  test("a catalog keeps the first uuid, loses no racing update, and remembers a deletion", async () => {
    const open = createStorage();
    const first = await Catalog.open(await open());
    await first.setServerUuid("one");
    await first.setServerUuid("two");
    for (const name of ["kept", "gone"]) await first.update(name, () => recordOf(name));
    const raise = () => first.update("kept", (now) => ({ ...now, version: now.version + 1 }));
    await Promise.all(Array.from({ length: 10 }, raise));
    const gone = first.databases.get("gone");
    expect(await first.drop(gone)).toBe(true);
    expect(first.pendingDrops).toEqual([gone.uuid]);
    await Promise.all(gone.nodes.map((node) => first.confirmDrop(gone.uuid, node)));
    await first.close();

    const second = await Catalog.open(await open());
    expect([...second.databases.values()]).toEqual([recordOf("kept", 11)]);
    expect([second.serverUuid, second.pendingDrops, second.wasDropped(gone.uuid)]).toEqual(["one", [], true]);
    await second.close();
  });
}

describe("the embedded store", () => {
  contract(() => {
    const dir = useDir();
    return () => openEmbeddedStore(dir);
  });
});

describe.skipIf(!hasEtcd("the catalog's contract on etcd"))("the etcd store", () => {
  let etcd;
  beforeAll(async () => {
    etcd = await startEtcd();
  });
  afterAll(() => etcd?.stop());

  contract(() => {
    const prefix = `/${randomUUID()}`;
    return () => useEtcdStore({ urls: [etcd.url], prefix });
  });
});
