// A deleted key is in none of a store's files after a compaction and one more opening.
import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { useDir } from "../../../test/support/fixtures.js";
import { findTraces } from "../../../test/support/traces.js";
import { encodeRecord, readRecords } from "../dist/storage/integrity/log-file.js";
import { CopyKeys } from "../dist/storage/keys.js";
import { openLevelStore } from "../dist/storage/level-store.js";

const BLOCK_BYTES = 32 * 1024;

test("keys at which tables ended and compactions paused are erased from the manifest and the info logs", async () => {
  const dir = useDir();
  const secrets = { id: randomBytes(12).toString("hex") };
  const keys = new CopyKeys("10");
  // The values fill several tables, so that compactions pause between them.
  const ids = Array.from({ length: 40 }, (_, index) => keys.document(`${secrets.id}${index}`));
  let store = await openLevelStore(dir);
  await store.write(new Map([[keys.document("kept"), "value"]]));
  for (const id of ids) await store.write(new Map([[id, randomBytes(512 * 1024)]]));
  await store.compact(keys.all);
  await store.write(new Map(ids.map((id) => [id, undefined])));
  await store.compact(keys.all);
  await store.close();
  expect(findTraces(dir, secrets)).toEqual([expect.stringMatching(/^MANIFEST/)]);

  store = await openLevelStore(dir);
  expect(store.get(keys.document("kept"))).toBe("value");
  await store.close();
  expect(findTraces(dir, secrets)).toEqual([]);
});

test("a compaction pointer does not carry a deleted key into the next manifest", async () => {
  const dir = useDir();
  const secrets = { id: randomBytes(12).toString("hex") };
  const keys = new CopyKeys("10");
  await (await openWith(dir, keys.document("kept"), "value")).close();
  // The second compaction ends at a bound that holds the id, and so leaves that as a pointer.
  const store = await openWith(dir, keys.document(secrets.id), "value");
  await store.compact(keys.all);
  await store.clear({ gte: keys.document(secrets.id), lt: keys.document(`${secrets.id}~`) });
  await store.compact({ gte: keys.document(""), lt: keys.document(`${secrets.id}~`) });
  await store.close();

  for (let opening = 0; opening < 2; opening++) {
    const reopened = await openLevelStore(dir);
    expect(reopened.get(keys.document("kept"))).toBe("value");
    await reopened.close();
    expect(findTraces(dir, secrets)).toEqual([]);
  }
});

async function openWith(dir, key, value) {
  const store = await openLevelStore(dir);
  await store.write(new Map([[key, value]]));
  return store;
}

test.each([0, 3, 7, 8, 50, 500])("a record is appended whole to a log with %i bytes left in its block", (left) => {
  const records = [randomBytes(BLOCK_BYTES - 7 - left), randomBytes(77), randomBytes(2 * BLOCK_BYTES)];
  const file = records.reduce(
    (bytes, each) => Buffer.concat([bytes, encodeRecord(each, bytes.length)]),
    Buffer.alloc(0),
  );
  expect([...readRecords("log", file)].map((record, index) => record.equals(records[index]))).toEqual([
    true,
    true,
    true,
  ]);
});
