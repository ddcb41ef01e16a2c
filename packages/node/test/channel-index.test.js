// The channel index, over a map in place of the store.
import { FailoverLog } from "@shardfeed/core";
import { expect, test, vi } from "vitest";
import { ChannelIndex, forEachPosting } from "../dist/storage/channel-index.js";
import { KeyFamily } from "../dist/storage/key-family.js";
import { CopyKeys } from "../dist/storage/keys.js";
import { WrittenChannels } from "../dist/storage/written-channels.js";

/** Reads of ranges see only what `commitState` has synced. */
function createIndex(log, stored = new Map()) {
  let synced = [];
  const disk = {
    get: (key) => stored.get(key),
    put: (key, value) => stored.set(key, value),
    delete: (key) => stored.delete(key),
    commitState: async () => {
      synced = [...stored].sort(([a], [b]) => (a < b ? -1 : 1));
    },
    store: { values: async ({ gte, lt }) => synced.filter(([key]) => key >= gte && key < lt).map((row) => row[1]) },
  };
  const keys = new CopyKeys("10");
  const clocks = new KeyFamily({ disk, hashes: { seed: 1, bytesLeft: 1024 } }, keys.channel(""), true);
  return new ChannelIndex(disk, keys, log, clocks, new WrittenChannels());
}

test("old entries that are stored again, as after a loss, leave the postings of their blocks in place", () => {
  const log = new FailoverLog();
  log.add({ uuid: "a", first: 1, base: {} });
  log.add({ uuid: "b", first: 2001, base: { a: 2000 } });
  const index = createIndex(log);
  const commits = [
    [
      ["a", 1500],
      ["b", 2001],
    ],
    [
      ["a", 5],
      ["a", 1030],
    ],
  ];
  for (const positions of commits) {
    for (const position of positions) index.add("red", position, false);
    index.flush();
  }
  expect(commits.flat().filter((position) => !index.has("red", position, false))).toEqual([]);
  expect(index.clocks("red").clock).toEqual({ b: 2001 });
});

function oneBranch() {
  const log = new FailoverLog();
  log.add({ uuid: "a", first: 1, base: {} });
  return log;
}

test("clients' postings reach the commit as they come, so that its size counts them", () => {
  const stored = new Map();
  const index = createIndex(oneBranch(), stored);
  for (let seq = 1; seq <= 1000; seq++) index.add(`user${seq}`, ["a", seq], false);
  expect(stored.size).toBeGreaterThan(700);
});

test.each([
  [100, false],
  [11_000, true],
])("with 11,000 postings in %i channels, whether a long copy writes its index at once is %s", (channels, isWritten) => {
  const index = createIndex(oneBranch());
  index.flushLazily({});
  for (let at = 0; at < 11_000; at++) index.add(`user${at % channels}`, ["a", 1 + Math.floor(at / 110)], false);
  index.flushLazily({ a: 100 });
  expect(index.unflushed).toEqual(isWritten ? {} : { a: 1 });
});

test("a long copy writes each block once, before its end", () => {
  const stored = new Map();
  const set = vi.spyOn(stored, "set");
  const index = createIndex(oneBranch(), stored);
  for (let seq = 1; seq <= 10_000; seq++) {
    if (seq % 1000 === 1) index.flushLazily({ a: seq - 1 });
    index.add("red", ["a", seq], false);
  }
  expect([stored.size, set.mock.calls.length]).toEqual([8, 8]);
});

function createFilledIndex(seqs) {
  const index = createIndex(oneBranch());
  for (const seq of seqs) index.add("red", ["a", seq], false);
  index.flushLazily({ a: seqs.at(-1) });
  return index;
}

test.each([2000, 20_000])("a reader of %i seqs gets the postings that a long copy has put off", async (last) => {
  const index = createFilledIndex([3, 1500, last]);
  index.isStoreBehind = true;
  const { blocks } = await index.read("red", { branch: "a", first: 1, last }, 512, false);
  const seqs = [];
  for (const block of blocks) forEachPosting(block, (seq) => seqs.push(seq));
  expect(seqs).toEqual([3, 1500, last]);
});

test("a posting that has been put off can be looked up, and stays deleted", () => {
  const index = createFilledIndex([3, 4]);
  expect(index.has("red", ["a", 4], false)).toBe(true);
  index.add("red", ["a", 5], false);
  index.delete("red", ["a", 5], false);
  index.add("red", ["a", 6], false);
  index.flush();
  expect([3, 4, 5, 6].filter((seq) => index.has("red", ["a", seq], false))).toEqual([3, 4, 6]);
});
