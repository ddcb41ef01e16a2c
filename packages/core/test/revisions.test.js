import {
  addLeaf,
  applyEdit,
  decodeLeaves,
  decodeRow,
  encodeEntry,
  idOf,
  LIMITS,
  mergeTrees,
  revOf,
  stem,
  unknownRevs,
  winnerBody,
} from "@shardfeed/core";
import fc from "fast-check";
import { expect, test } from "vitest";

const check = (...property) => fc.assert(fc.property(...property), { seed: 1, numRuns: 500 });
const revsOf = (leaves) => leaves.map(({ rev }) => rev);
const grow = (leaves) => leaves.reduce(addLeaf, []);
const editOf = (fields) => ({
  id: "doc",
  rev: "",
  ancestors: [],
  deleted: false,
  body: "{}",
  attachments: [],
  ...fields,
});
const contextOf = (writeId, revsLimit = 1000) => ({ writeId, newEdits: true, revsLimit });

/** Every revision of a forest, each as a leaf with its whole path. Generations pass 9, where text sorts wrongly. */
const forest = fc
  .array(
    fc.record({ back: fc.nat(3), deleted: fc.boolean(), hash: fc.constantFrom("a", "B", "f", "\ufffd", "\u{1f600}") }),
    { minLength: 1, maxLength: 24, size: "max" },
  )
  .map((nodes) => {
    const all = [];
    for (const [index, { back, deleted, hash }] of nodes.entries()) {
      const parent = all[index - 1 - back];
      const ancestors = parent ? [parent.rev.split("-")[1], ...parent.ancestors] : [];
      const rev = `${ancestors.length + 1}-${hash}${index}`;
      all.push({ rev, deleted, ancestors, writes: [], body: `{"n":${index}}`, attachments: [] });
    }
    return all;
  });
const someOf = (all) => fc.shuffledSubarray(all, { minLength: 1 });
const inTwoOrders = (some) => fc.tuple(fc.constant(some), fc.shuffledSubarray(some, { minLength: some.length }));

/** The naive model: the revisions that are nobody's parent, in CouchDB's order. */
function tipsOf(given) {
  const parents = new Set(
    given.flatMap(({ rev, ancestors }) =>
      ancestors.map((hash, index) => `${Number.parseInt(rev, 10) - 1 - index}-${hash}`),
    ),
  );
  const rank = ({ rev, deleted }) =>
    Buffer.from(`${deleted ? 0 : 1}${rev.replace(/^\d+/, (digits) => digits.padStart(9, "0"))}`);
  return given.filter(({ rev }) => !parents.has(rev)).sort((a, b) => Buffer.compare(rank(b), rank(a)));
}

test("revisions added in any order give the model's leaves, with CouchDB's winner first", () => {
  check(forest.chain(someOf), (some) => {
    const tree = grow(some);
    expect(tree).toEqual(tipsOf(some));
    expect(some.reduce(addLeaf, tree)).toEqual(tree);
  });
});

test("merging trees is commutative, associative and idempotent", () => {
  check(
    forest.chain((all) => fc.tuple(someOf(all), someOf(all), someOf(all))),
    (parts) => {
      const [a, b, c] = parts.map(grow);
      const merged = mergeTrees([a, b, c]);
      expect(merged).toEqual(tipsOf([...new Set(parts.flat())]));
      expect(mergeTrees([c, mergeTrees([b, a])])).toEqual(merged);
      expect(mergeTrees([merged, b, merged])).toEqual(merged);
    },
  );
});

test("revisions with shortened paths give the model's leaves in any order", () => {
  const shortened = fc
    .tuple(forest.chain(someOf), fc.infiniteStream(fc.nat(4)))
    .map(([some, lengths]) =>
      some.map((leaf) => ({ ...leaf, ancestors: leaf.ancestors.slice(0, lengths.next().value) })),
    );
  check(shortened.chain(inTwoOrders), ([some, shuffled]) => {
    expect(revsOf(grow(some))).toEqual(revsOf(tipsOf(some)));
    expect(revsOf(grow(shuffled))).toEqual(revsOf(tipsOf(some)));
    const half = some.length >> 1;
    const trees = [grow(some.slice(0, half)), grow(some.slice(half))];
    expect(revsOf(mergeTrees(trees))).toEqual(revsOf(tipsOf(some)));
    expect(revsOf(mergeTrees(trees.reverse()))).toEqual(revsOf(tipsOf(some)));
  });
});

test("stemming keeps every leaf and the newest of each path, and a merge restores the rest", () => {
  check(forest, fc.integer({ min: 1, max: 8 }), (all, limit) => {
    const tree = grow(all);
    const stemmed = stem(tree, limit);
    expect(stemmed).toEqual(tree.map((leaf) => ({ ...leaf, ancestors: leaf.ancestors.slice(0, limit - 1) })));
    expect(mergeTrees([stemmed, tree])).toEqual(tree);
    expect(mergeTrees([tree, stemmed])).toEqual(tree);
  });
});

test("an edit extends the leaf that it names, or a deleted winner, and otherwise conflicts", () => {
  check(forest, fc.option(fc.nat()), fc.boolean(), (all, pick, deleted) => {
    const tree = grow(all);
    const named = pick === null ? undefined : all[pick % all.length];
    const parent = named ? tree.find(({ rev }) => rev === named.rev) : tree[0].deleted && tree[0];
    const outcome = applyEdit(tree, editOf({ rev: named?.rev ?? "", deleted }), contextOf("w"));
    if (!parent) return void expect(outcome.error).toBe("conflict");
    const ancestors = [parent.rev.split("-")[1], ...parent.ancestors];
    const child = { rev: outcome.rev, deleted, ancestors, writes: ["w"], body: "{}", attachments: [] };
    expect(outcome.rev).toMatch(new RegExp(`^${ancestors.length + 1}-[0-9a-f]{32}$`));
    expect(outcome.leaves).toEqual(tipsOf([...all, child]));
  });
});

test("a retry finds its write under seven later ones, and the same edit by another client loses", () => {
  const revsLimit = fc.oneof(fc.constant(1000), fc.integer({ min: 1, max: 9 }));
  check(forest, fc.nat(), fc.nat(7), revsLimit, (all, pick, later, limit) => {
    const tree = grow(all);
    const edit = editOf({ rev: tree[pick % tree.length].rev });
    const first = applyEdit(tree, edit, contextOf("mine", limit));
    let { rev, leaves } = first;
    for (let index = 0; index < later; index++) {
      ({ rev, leaves } = applyEdit(leaves, editOf({ rev }), contextOf(`later${index}`, limit)));
    }
    expect(applyEdit(leaves, edit, contextOf("theirs", limit)).error).toBe("conflict");
    const retry = applyEdit(leaves, edit, contextOf("mine", limit));
    // A revision that has been stemmed away cannot be named, but its write is still not made twice.
    if (later < limit) expect(retry).toEqual({ rev: first.rev });
    else expect(retry.error).toBe("conflict");
  });
});

test("with new_edits=false a revision is stored once", () => {
  check(forest.chain(someOf), (some) => {
    const context = { ...contextOf("w"), newEdits: false };
    const tree = some.reduce((leaves, leaf) => applyEdit(leaves, editOf(leaf), context).leaves ?? leaves, []);
    expect(tree).toEqual(tipsOf(some));
    for (const leaf of some) expect(applyEdit(tree, editOf(leaf), context)).toEqual({ rev: leaf.rev });
  });
});

test("an entry's text gives back its row and its leaves", () => {
  const text = fc.oneof(fc.string({ unit: "binary" }), fc.string({ unit: fc.constantFrom(...'\t\n"\\-d', "\ud800") }));
  const attachment = fc.record({
    name: text,
    contentType: text,
    length: fc.nat(),
    digest: text,
    blob: text,
    revpos: fc.nat(),
  });
  const leaf = fc.record({
    rev: text.map((hash) => `3-${hash}`),
    deleted: fc.boolean(),
    ancestors: fc.array(text, { maxLength: 2 }),
    writes: fc.array(text, { maxLength: 2 }),
    body: text.map((value) => JSON.stringify({ [value]: value })),
    attachments: fc.array(attachment, { maxLength: 1 }),
  });
  const tree = fc.array(leaf, { minLength: 1, maxLength: 3 });
  check(
    fc.integer({ min: 1, max: 2 ** 40 }),
    fc.integer({ min: 0, max: 2 ** 45 }),
    text,
    tree,
    (seq, time, id, leaves) => {
      const entry = Buffer.from(encodeEntry({ seq, time, previous: seq - 1 }, id, leaves)).toString();
      const row = decodeRow(entry);
      expect(row).toMatchObject({ seq, time, previous: seq - 1, deleted: leaves[0].deleted });
      expect([idOf(row), revOf(row), winnerBody(entry, row)]).toEqual([id, leaves[0].rev, leaves[0].body]);
      expect(decodeRow(entry.slice(0, row.length))).toEqual(row);
      expect(decodeLeaves(entry)).toEqual(leaves);
    },
  );
});

const bush = (count, deleted, body = "{}") =>
  Array.from({ length: count }, (_, n) => ({ ...editOf({ rev: `2-${9999 - n}`, deleted, body }), writes: [] }));
const LARGE_BODY = `{"a":"${"x".repeat(7 * 1024 * 1024)}"}`;
const FULL_OF_LIVE = bush(LIMITS.liveLeavesMax, false);
const FULL_OF_DELETED = bush(LIMITS.deletedLeavesMax, true);
const [LIVE] = bush(1, false).map((leaf) => ({ ...leaf, rev: "3-live" }));

test.each([
  ["a live leaf beside all the deleted ones", [LIVE, ...FULL_OF_DELETED], { rev: "1-a" }, undefined],
  ["a deleted leaf beside all the live ones", FULL_OF_LIVE, { rev: "1-a", deleted: true }, undefined],
  ["a new winner", FULL_OF_LIVE, { rev: "3-a" }, undefined],
  ["a deletion", [LIVE, ...FULL_OF_DELETED], { rev: "4-a", ancestors: ["live"], deleted: true }, undefined],
  ["one live leaf too many", FULL_OF_LIVE, { rev: "1-a" }, "1000 live"],
  ["one deleted leaf too many", FULL_OF_DELETED, { rev: "1-a", deleted: true }, "3000 deleted"],
  ["a winner beyond all bounds", bush(LIMITS.leavesMax, false), { rev: "3-a" }, "10000 leaf"],
  ["a deleted leaf in the reserve", bush(6, true, LARGE_BODY), { rev: "1-a", deleted: true, body: LARGE_BODY }, "past"],
  ["a live leaf in the reserve", [LIVE, ...bush(6, true, LARGE_BODY)], { rev: "1-a", body: LARGE_BODY }, undefined],
])("the limits on leaves and %s", (_, leaves, fields, cause) => {
  const { reason } = applyEdit(leaves, editOf(fields), { ...contextOf("w"), newEdits: false });
  expect(reason).toEqual(cause && expect.stringContaining(cause));
});

test("a long list of revisions is compared with a tree as a short one is", () => {
  const paths = [{ rev: "3-c", ancestors: ["b", ""] }];
  const filler = Array.from({ length: 500 }, (_, n) => `9-${n}`);
  const asked = ["3-c", "2-b", "1-", "2-c", "1-b"];
  expect(unknownRevs(paths, asked)).toEqual(["2-c", "1-b"]);
  expect(unknownRevs(paths, [...asked, ...filler])).toEqual(["2-c", "1-b", ...filler]);
});
