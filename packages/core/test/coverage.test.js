// Tokens that know their channels, and the extras of a row from which a document's channels are read.
import {
  BEGINNING,
  channelSetId,
  decodeRow,
  decodeToken,
  encodeCoverage,
  encodeEntry,
  encodeToken,
  UNSTAMPED,
} from "@shardfeed/core";
import { expect, test } from "vitest";

const tokenAt = (seq, q) =>
  encodeToken({
    passed: seq * q,
    identity: "0123456789abcd",
    ranges: Array(q).fill({ node: 1, place: { ...BEGINNING, clock: { "00112233445566ff": seq } } }),
  });
const layers = [
  { set: channelSetId("ann", ["a"]), token: tokenAt(900, 2) },
  { set: channelSetId("ann", ["b", "a"]), token: tokenAt(7, 4) },
];
const coverage = { layers, isRestricted: true, hasLeftovers: false };

test("a token with layers reads back, and otherwise stands for its first layer", () => {
  expect(decodeToken(encodeCoverage(coverage))).toEqual({ ...decodeToken(layers[0].token), coverage });
});

test("it is refused if any character is changed, or if it is cut short after its first layer", () => {
  const text = encodeCoverage(coverage);
  for (let at = 0; at < text.length; at++) {
    const changed = text.slice(0, at) + (text[at] === "1" ? "2" : "1") + text.slice(at + 1);
    expect(() => decodeToken(changed)).toThrow(/damaged/);
    if (at > layers[0].token.length) expect(() => decodeToken(text.slice(0, at))).toThrow(/damaged/);
  }
});

test("a set's id follows its user and its names, in any order", () => {
  expect(channelSetId("ann", ["a", "b"])).toBe(layers[1].set);
  expect(channelSetId("bob", ["a", "b"])).not.toBe(layers[1].set);
});

test.each([[["a"]], [["é😀"]], [['q"uote']], [["back\\slash"]], [["thirteen-long"]], [["a", "b"]]])(
  "a row gives back the channels %j",
  (channels) => {
    const leaf = { rev: "1-a", deleted: false, ancestors: [], writes: [], body: "{}", attachments: [] };
    expect(decodeRow(encodeEntry({ ...UNSTAMPED, channels }, "id", [leaf])).extras).toEqual({ channels });
  },
);
