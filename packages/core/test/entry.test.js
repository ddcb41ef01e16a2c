// The entries that keep a replaced revision.
import { expect, test } from "vitest";
import { decodeRow, encodeEntry, entriesWithoutHistory, UNSTAMPED } from "../dist/index.js";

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
