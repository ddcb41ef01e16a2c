// Which revisions an entry replaces, and the entries that keep them.
import { expect, test } from "vitest";
import { decodeRow, encodeEntry, entriesWithoutHistory, revsReplaced, UNSTAMPED } from "../dist/index.js";

const STAMP = { seq: 9, time: 1234, previous: 4, born: 2, channels: ["red"] };
const leaf = (rev, deleted) => ({
  rev,
  deleted,
  ancestors: ["a"],
  writes: ["w"],
  body: `{"of":"${rev}"}`,
  attachments: [],
});
const bare = (id, kept) => [kept.rev, encodeEntry(UNSTAMPED, id, [{ ...kept, ancestors: [], writes: [] }])];

test.each([
  ["the only leaf", [leaf("2-b", false)], [0]],
  ["a tombstone", [leaf("2-b", true)], [0]],
  ["the winner of two", [leaf("2-c", false), leaf("2-b", false)], [0]],
  ["the loser of two", [leaf("2-c", false), leaf("2-b", true)], [1]],
  ["both of two", [leaf("2-c", false), leaf("2-b", false)], [0, 1]],
])("%s is kept as an entry without a stamp or a history", (_, leaves, picks) => {
  const id = 'a "quoted"\tid';
  const text = encodeEntry(STAMP, id, leaves);
  const kept = picks.map((index) => leaves[index]);
  const revs = kept.map(({ rev }) => rev);
  expect(entriesWithoutHistory(text, decodeRow(text), revs)).toEqual(kept.map((each) => bare(id, each)));
});

test.each([
  ["c a", "d c b a", []],
  ["c b a", "a c b", []],
  ["c b a", "d c a", ["1-b"]],
  ["c b a", "c b", ["1-a"]],
  ["b", "c", ["1-b"]],
])("the leaves %s, followed by %s, lose %j", (before, after, lost) => {
  const leavesOf = (hashes) => hashes.split(" ").map((hash) => leaf(`1-${hash}`, false));
  const rowOf = (hashes) => decodeRow(encodeEntry(STAMP, "id", leavesOf(hashes)));
  expect(revsReplaced(rowOf(before), rowOf(after))).toEqual(lost);
});
