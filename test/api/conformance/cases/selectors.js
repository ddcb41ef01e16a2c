// What each operator of a `_selector` filter matches.
import { unordered } from "../patterns.js";

/**
 * Writes a document `{ _id, v }` for each member of `values`; an undefined value gives a document with no `v`.
 * Each expectation is a selector, followed by the ids that it must let through.
 */
function table(values, ...expectations) {
  return [
    { load: Object.entries(values).map(([_id, v]) => ({ _id, v })) },
    expectations.map(([selector, ...ids]) => ({
      post: "_changes?filter=_selector",
      body: { selector },
      ids: unordered(ids),
    })),
  ];
}

export default {
  "a value equals only the same value of the same type": table(
    { one: 1, text: "1", list: [1], nil: null, none: undefined },
    [{ v: 1 }, "one"],
    [{ v: { $eq: "1" } }, "text"],
    [{ v: [1] }, "list"],
    [{ v: null }, "nil"],
    [{}, "one", "text", "list", "nil", "none"],
  ),

  "numbers compare by size": table(
    { a: -1, b: 2, c: 2.5, d: 10 },
    [{ v: { $gt: 2 } }, "c", "d"],
    [{ v: { $lte: 2 } }, "a", "b"],
    [{ v: { $gte: 2, $lt: 10 } }, "b", "c"],
  ),

  "values of different types compare in CouchDB's collation order": table(
    { nil: null, no: false, yes: true, num: 5, str: "x", arr: [], obj: {}, none: undefined },
    [{ v: { $gt: 100 } }, "str", "arr", "obj"],
    [{ v: { $lt: true } }, "nil", "no"],
    [{ v: { $gt: [] } }, "obj"],
    [{ v: { $gt: null, $lt: "" } }, "no", "yes", "num"],
  ),

  "strings compare as in a dictionary, except for _id": table(
    { a: "a", A: "A", b: "b", B: "B" },
    [{ v: { $lt: "b" } }, "a", "A"],
    [{ v: { $gt: "b" } }, "B"],
    [{ v: "a" }, "a"],
    [{ _id: { $lt: "a" } }, "A", "B"],
  ),

  "no negation matches an absent member, which takes $exists": table(
    { one: 1, two: 2, nil: null, none: undefined },
    [{ v: { $ne: 1 } }, "two", "nil"],
    [{ v: { $nin: [1, 2] } }, "nil"],
    [{ $not: { v: 1 } }, "two", "nil"],
    [{ v: { $exists: true } }, "one", "two", "nil"],
    [{ v: { $exists: false } }, "none"],
  ),

  "$in and $nin test a scalar, or each item of an array": table(
    { one: 1, two: 2, low: [1, 3], high: [3, 4] },
    [{ v: { $in: [1, 9] } }, "one", "low"],
    [{ v: { $nin: [1] } }, "two", "high"],
    [{ v: { $in: [] } }],
  ),

  "the logical operators nest, and several members must all match": table(
    { a: 1, b: 2, c: 3, d: 4 },
    [{ $and: [{ v: { $gt: 1 } }, { v: { $lt: 4 } }] }, "b", "c"],
    [{ $or: [{ v: 1 }, { _id: "d" }] }, "a", "d"],
    [{ $nor: [{ v: 1 }, { v: 2 }] }, "c", "d"],
    [{ v: { $not: { $or: [{ $lt: 2 }, { $gt: 3 }] } } }, "b", "c"],
    [{ v: { $gt: 1 }, _id: { $ne: "c" } }, "b", "d"],
  ),

  "a nested member is named by dots or by nesting, and a dot can be escaped": table(
    { deep: { x: 1, y: 2 }, list: [{ x: 1 }], dotted: { "x.y": 1 }, flat: 1 },
    [{ "v.x": 1 }, "deep"],
    [{ v: { x: 1 } }, "deep"],
    [{ v: { $eq: { x: 1 } } }],
    [{ "v.0.x": 1 }, "list"],
    [{ "v.x\\.y": 1 }, "dotted"],
  ),

  "$all and $size match arrays only": table(
    { abc: ["a", "b", "c"], ba: ["b", "a"], empty: [], text: "ab" },
    [{ v: { $all: ["a", "b"] } }, "abc", "ba"],
    [{ v: { $all: [] } }],
    [{ v: { $size: 2 } }, "ba"],
    [{ v: { $size: 0 } }, "empty"],
  ),

  "$elemMatch asks for some item, and $allMatch for every item of an array that has any": table(
    { mixed: [1, 9], high: [8, 9], empty: [], nine: 9, together: [{ x: 1, y: 2 }], apart: [{ x: 1 }, { y: 2 }] },
    [{ v: { $elemMatch: { $eq: 9 } } }, "mixed", "high"],
    [{ v: { $elemMatch: { x: 1, y: 2 } } }, "together"],
    [{ v: { $allMatch: { $gt: 5, $lt: 10 } } }, "high"],
  ),

  "$type knows the six JSON types, and $keyMapMatch tests an object's names": table(
    { nil: null, yes: true, num: 1.5, str: "k", arr: ["k"], obj: { k: 1 } },
    [{ v: { $type: "null" } }, "nil"],
    [{ v: { $type: "boolean" } }, "yes"],
    [{ v: { $type: "number" } }, "num"],
    [{ v: { $type: "string" } }, "str"],
    [{ v: { $type: "array" } }, "arr"],
    [{ v: { $type: "object" } }, "obj"],
    [{ v: { $keyMapMatch: { $eq: "k" } } }, "obj"],
  ),

  "$regex and $mod do not convert a value to their type": table(
    { pie: "apple pie", caps: "Apple", seven: 7, half: 7.5, text: "7" },
    [{ v: { $regex: "le p" } }, "pie"],
    [{ v: { $regex: "^[A-Z]" } }, "caps"],
    [{ v: { $regex: "7" } }, "text"],
    [{ v: { $mod: [3, 1] } }, "seven"],
  ),
};
