import { compareUtf8, placeRanges, rangeName, rangeOf } from "@shardfeed/core";
import fc from "fast-check";
import murmurhash from "murmurhash";
import { expect, test } from "vitest";

test("an id's hash lies in the range named for it, whatever q is", () => {
  const property = fc.property(fc.string({ unit: "binary" }), fc.integer({ min: 1, max: 256 }), (id, q) => {
    const [first, last] = rangeName(rangeOf(id, q), q).split("-");
    expect(murmurhash.v3(id)).toBeGreaterThanOrEqual(Number.parseInt(first, 16));
    expect(murmurhash.v3(id)).toBeLessThanOrEqual(Number.parseInt(last, 16));
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test("ranges tile the hashes", () => {
  expect([0, 1, 2].map((range) => rangeName(range, 3))).toEqual([
    "00000000-55555555",
    "55555556-aaaaaaaa",
    "aaaaaaab-ffffffff",
  ]);
});

test("ids sort as their UTF-8 bytes do", () => {
  const id = fc.string({ unit: fc.constantFrom("a", "é", "\uffff", "😀", "😁", "\u{10ffff}", "\0"), maxLength: 3 });
  const property = fc.property(
    id,
    id,
    (a, b) => Math.sign(compareUtf8(a, b)) === Buffer.compare(Buffer.from(a), Buffer.from(b)),
  );
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test("placement spreads owners and never puts two copies on one node", () => {
  expect(
    placeRanges(
      [..."abc"].map((name) => ({ name, zone: "" })),
      4,
      2,
      1,
    ).map((nodes) => nodes.join("")),
  ).toEqual(["bc", "ca", "ab", "bc"]);
});
