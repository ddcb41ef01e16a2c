// The rules of a reshard: its steps on a record, the copies that a node keeps, and the children's shares of N.
import {
  ancestorOf,
  beginMove,
  beginReshard,
  cancelReshard,
  checkDiskSpace,
  copyName,
  descendantsOf,
  endMove,
  endReshard,
  everyQ,
  FailoverLog,
  flip,
  isLaterRecord,
  passedAlong,
  passedAt,
  planFamilies,
  planMove,
  rangeOf,
  reshardPhase,
  swapMove,
} from "@shardfeed/core";
import fc from "fast-check";
import { describe, expect, test } from "vitest";

const MIB = 2 ** 20;

/** Each node's name is one letter, so a range's placement can be written as a word. */
function databaseOn(...words) {
  const placement = words.map((word) => [...word]);
  const nodes = [...new Set(placement.flat())];
  return { name: "db", uuid: "u", version: 1, q: words.length, n: words[0].length, nodes, placement, settings: {} };
}
const wordsOf = ({ placement }) => placement.map((nodes) => nodes.join(""));
const splitTo = (database, q) => endReshard(flip(beginReshard(database, { q }, 9)));
const sum = (numbers) => numbers.reduce((all, each) => all + each, 0);

test("a document's range after a split is a child of its range before", () => {
  const property = fc.property(
    fc.string(),
    fc.integer({ min: 1, max: 16 }),
    fc.integer({ min: 2, max: 16 }),
    (id, q, by) => {
      expect(descendantsOf(rangeOf(id, q), q, q * by)).toContain(rangeOf(id, q * by));
      expect(ancestorOf(rangeOf(id, q * by), q * by, q)).toBe(rangeOf(id, q));
    },
  );
  fc.assert(property);
});

describe("the record", () => {
  const database = databaseOn("abc", "bcd");
  const begun = beginReshard(database, { q: 6 }, 4);

  test("a request for the shape that it has, or is getting, changes nothing", () => {
    expect(beginReshard(database, { q: 2, n: 3 }, 4)).toBeUndefined();
    expect(beginReshard(begun, { q: 6 }, 4)).toBeUndefined();
    expect(beginReshard(flip(begun), { n: 3 }, 4)).toBeUndefined();
    expect(() => beginReshard(begun, { n: 2 }, 4)).toThrow("Wait for it, or call it off.");
  });

  test("the flip leaves children on their parent's nodes, with different owners and new names", () => {
    const flipped = flip(begun);
    expect([begun, flipped, endReshard(flipped)].map(reshardPhase)).toEqual(["preparing", "switching", undefined]);
    expect(wordsOf(flipped)).toEqual(["abc", "bca", "cab", "bcd", "cdb", "dbc"]);
    expect(everyQ(splitTo(endReshard(flipped), 12))).toEqual([2, 6, 12]);
    expect([database, flipped].map((record) => copyName(record, 1, true))).toEqual(["u/1/local", "u/1of6/local"]);
    expect(isLaterRecord(flipped, { ...database, version: 99 })).toBe(true);
  });

  test("it can be called off before the flip only", () => {
    expect(cancelReshard(begun, 4)).toEqual({ ...database, version: 3 });
    expect(() => cancelReshard(flip(begun), 4)).toThrow("too late");
    expect(() => cancelReshard(database, 4)).toThrow("No reshard");
  });
});

describe("a change of n", () => {
  function plan(database, { live = "abcd", zones = {}, states = {}, rebalancing = false } = {}) {
    const members = [..."abcd"].map((name) => ({ name, zone: zones[name] ?? "", state: states[name] ?? "active" }));
    return planMove([database], { members, rebalancing }, [...live]);
  }

  /** Every record on the way, until no move is left. */
  function stepsOf(first) {
    const records = [first];
    for (let move = plan(first); move; move = plan(records.at(-1))) {
      const begun = beginMove(move);
      const swapped = swapMove(begun, begun.move);
      records.push(begun, swapped, endMove(swapped));
    }
    return records;
  }

  test("adds one copy at a time, which counts only once its move has ended", () => {
    const records = stepsOf(beginReshard(databaseOn("a"), { q: 2, n: 3 }, 4));
    expect(records.map((each) => `${wordsOf(each)} ${each.n}`).join()).toBe("a 1,a 1,ab 1,ab 2,ab 2,abc 2,abc 3");
    expect(records.map(reshardPhase)).toEqual([...Array(6).fill("adding copies"), "preparing"]);
  });

  test("removes one at a time, and keeps the owner", () => {
    const records = stepsOf(beginReshard(databaseOn("abc"), { n: 1 }, 4));
    expect(records.map((each) => `${wordsOf(each)} ${each.n}`).join()).toBe("abc 3,abc 3,ab 2,ab 2,ab 2,a 1,a 1");
    expect(records.map(reshardPhase)).toEqual([...Array(6).fill("removing copies"), undefined]);
  });

  test("chooses by zone, and waits for a holder that is away", () => {
    const zones = { a: "east", b: "east", c: "west", d: "east" };
    expect(plan(beginReshard(databaseOn("a"), { n: 2 }, 4), { zones })).toMatchObject({ to: "c" });
    const shrinking = beginReshard(databaseOn("abc"), { n: 2 }, 4);
    expect(plan(shrinking, { zones })).toMatchObject({ from: "b" });
    expect(plan(shrinking, { live: "abd" })).toBeUndefined();
  });

  test("that is called off gives up a copy on its way, and takes back one that was added", () => {
    const [, adding, , added] = stepsOf(beginReshard(databaseOn("a"), { n: 3 }, 4));
    expect(cancelReshard(adding, 4)).toSatisfy(({ move, reshard, n }) => !move && !reshard && n === 1);
    expect(wordsOf(stepsOf(cancelReshard(added, 4)).at(-1))).toEqual(["a"]);
  });

  test("a rebalance leaves a database alone while its children are prepared, and a drain does not", () => {
    const database = databaseOn("a", "a", "a");
    const preparing = beginReshard(database, { q: 6 }, 4);
    expect(plan(database, { rebalancing: true })).toMatchObject({ from: "a" });
    expect(plan(preparing, { rebalancing: true })).toBeUndefined();
    expect(plan(preparing, { states: { a: "draining" } })).toMatchObject({ from: "a" });
  });
});

test.each([
  ["a split has room", { q: 2, n: 1 }, [157, 0], undefined],
  ["a split lacks room", { q: 2, n: 1 }, [156, 999], "a has too little disk: 156 MiB is free, and it needs 157 MiB."],
  ["only the node of a new copy needs room for it", { q: 1, n: 2 }, [0, 157], undefined],
  ["a new copy lacks room", { q: 1, n: 2 }, [999, 156], "b has too little disk"],
  ["a new copy is split too", { q: 2, n: 2 }, [999, 281], "it needs 282 MiB"],
])("the disks, for 100 MiB on one of two nodes: %s", (_, target, [a, b], refusal) => {
  const nodes = [
    { node: "a", used: 100 * MIB, free: a * MIB },
    { node: "b", used: 0, free: b * MIB },
  ];
  const check = () => checkDiskSpace(databaseOn("a"), target, nodes);
  if (refusal) expect(check).toThrow(refusal);
  else expect(check).not.toThrow();
});

describe("the copies that a node keeps", () => {
  const first = databaseOn("ab", "bc");
  const preparing = beginReshard(first, { q: 4 }, 3);
  const twice = splitTo(splitTo(first, 4), 8);
  const nameOf = ({ database, range }) => `${range}/${database.q}`;

  test.each([
    ["before a reshard", first, "0/2", ["0/2:"]],
    ["while it is prepared", preparing, "0/2", ["0/2:0/4,1/4"]],
    ["after the flip", flip(preparing), "0/2 0/4 1/4", ["0/2:0/4,1/4"]],
    ["once the parent is gone", flip(preparing), "0/4 1/4", ["0/4:", "1/4:"]],
    ["on a disk from before two splits, with unfinished children", twice, "0/2 0/4", ["0/2:0/8,1/8,2/8,3/8"]],
    ["on a disk from between them", twice, "0/4 1/4", ["0/4:0/8,1/8", "1/4:2/8,3/8"]],
    ["on an empty disk", twice, "", ["0/8:", "1/8:", "2/8:", "3/8:"]],
  ])("%s", (_, database, held, expected) => {
    const families = planFamilies(database, "a", (at) => held.split(" ").includes(nameOf(at)));
    expect(families.map((family) => `${nameOf(family)}:${family.children.map(nameOf)}`)).toEqual(expected);
  });
});

describe("the children's shares of N", () => {
  const factors = fc.array(fc.integer({ min: 2, max: 5 }), { minLength: 1, maxLength: 3 });

  test("add up to the writes of all their ancestors, however often they are split", () => {
    const property = fc.property(factors, fc.infiniteStream(fc.integer({ min: 0, max: 40 })), (splitBy, counts) => {
      let database = databaseOn("a");
      let lines = [{ branches: [], clock: {} }];
      let written = 0;
      for (const [splits, factor] of splitBy.entries()) {
        lines = lines.flatMap(({ branches, clock }, range) => {
          const [count, uuid, last] = [counts.next().value, `${splits}-${range}`, Math.max(0, ...Object.values(clock))];
          written += count;
          const branch = { uuid, node: "a", first: last + 1, base: clock, splits };
          const line = count
            ? { branches: [...branches, branch], clock: { [uuid]: last + count } }
            : { branches, clock };
          return Array(factor).fill(line);
        });
        database = splitTo(database, database.q * factor);
        const shares = lines.map(({ branches, clock }, range) => {
          const log = new FailoverLog();
          for (const branch of branches) log.add(branch);
          return passedAt({ log, database, range }, clock);
        });
        expect(sum(shares)).toBe(written);
      }
    });
    fc.assert(property);
  });

  test("along an inherited branch are those of each row's clock", () => {
    const log = new FailoverLog();
    log.add({ uuid: "old", node: "a", first: 1, base: {} });
    log.add({ uuid: "new", node: "a", first: 21, base: { old: 20 }, splits: 1 });
    const copy = { log, database: splitTo(databaseOn("a"), 3), range: 1 };
    expect(passedAlong(copy, { old: 2 }, "old", [2, 3, 5, 20])).toEqual([1, 1, 2, 7]);
    expect(passedAlong(copy, { new: 21 }, "new", [21, 22])).toBeUndefined();
    expect(passedAt(copy, { new: 22 })).toBe(9);
  });
});
