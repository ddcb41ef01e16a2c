// The channel index, over a map in place of the store.
import { FailoverLog } from "@shardfeed/core";
import { expect, test } from "vitest";
import { ChannelIndex } from "../dist/storage/channel-index.js";
import { KeyFamily } from "../dist/storage/key-family.js";
import { CopyKeys } from "../dist/storage/keys.js";
import { WrittenChannels } from "../dist/storage/written-channels.js";

function createIndex(log) {
  const stored = new Map();
  const disk = { get: (key) => stored.get(key), put: (key, value) => stored.set(key, value) };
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
