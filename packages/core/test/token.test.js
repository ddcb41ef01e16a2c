import {
  ApiError,
  advancePlace,
  BEGINNING,
  decodeToken,
  encodeToken,
  NODE_INDEX_MAX,
  parseSince,
  TokenWriter,
} from "@shardfeed/core";
import fc from "fast-check";
import { expect, test } from "vitest";

const WORD = 2 ** 24;
const CHARACTERS = [..."ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_+/=.%é\0"];
const check = (numRuns, ...property) => fc.assert(fc.property(...property), { seed: 1, numRuns });

const hex = (bytes) =>
  fc.uint8Array({ minLength: bytes, maxLength: bytes }).map((all) => Buffer.from(all).toString("hex"));
const branch = fc.oneof(fc.constantFrom("0000000000000000", "1234567890123456", "ffffffffffffffff"), hex(8));
const near = (middle) => fc.integer({ min: middle - 8, max: middle + 8 });
const seq = fc.oneof(near(9), near(WORD), near(2 * WORD), fc.integer({ min: 1, max: 2 ** 40 - 100 }));
const clock = fc.array(fc.tuple(branch, seq), { maxLength: 3 }).map(Object.fromEntries);
const place = fc
  .record({ clock, end: clock, start: fc.option(clock), folds: fc.nat(7) })
  .map(({ clock, end, start, folds }) => ({
    clock,
    folded: Object.keys(clock)
      .sort()
      .filter((_, index) => folds & (1 << index)),
    end,
    start: start ?? end,
  }));
const range = fc.record({ node: fc.nat(NODE_INDEX_MAX), place: fc.oneof(place, place, fc.constant(BEGINNING)) });
const token = fc.record({
  passed: fc.oneof(fc.nat(20), near(WORD), fc.integer({ min: 0, max: 10 ** 15 - 1 })),
  identity: hex(7),
  ranges: fc.array(range, { minLength: 1, maxLength: 4 }),
});

/** The order of `folded` means nothing. */
function tidy(decoded) {
  for (const { place } of decoded.ranges) place.folded.sort();
  return decoded;
}

function outcomeOf(text) {
  try {
    return parseSince(text);
  } catch (error) {
    return error instanceof ApiError ? error.code : error;
  }
}

test("a token decodes to what was encoded, and is safe in a URL", () => {
  check(500, token, (value) => {
    const text = encodeToken(value);
    expect(decodeToken(text)).toEqual(value);
    expect(parseSince(`"${text}"`)).toEqual(value);
    expect(encodeURIComponent(text)).toBe(text);
  });
});

test("a patched token is the one that a fresh writer gives, and decodes to the place reached", () => {
  // A run of rows on one branch, as a feed reads them, with `end` and `start` a few rows ahead.
  const ahead = fc.option(fc.integer({ min: 1, max: 12 }));
  const run = fc.record({ index: fc.nat(), range, branch, seq, end: ahead, start: ahead });
  const row = fc.record({ index: fc.nat(), stride: fc.integer({ min: 1, max: 4 }) });
  const steps = fc.array(fc.oneof(run, { arbitrary: row, weight: 5 }), { maxLength: 40, size: "max" });
  const met = { word: 0, end: 0, start: 0 };
  check(300, token, steps, ({ passed, identity, ranges: initial }, all) => {
    const ranges = [...initial];
    const moving = [];
    const writer = new TokenWriter(identity, ranges);
    for (const step of all) {
      const index = step.index % ranges.length;
      if (step.range) {
        const { node, place } = step.range;
        const bound = (name) => ({ ...place[name], [step.branch]: step.seq + (step[name] ?? 0) });
        const base = {
          ...place,
          clock: { ...place.clock, [step.branch]: step.seq },
          end: bound("end"),
          start: bound("start"),
        };
        ranges[index] = { node, place: advancePlace(base, step.branch, step.seq) };
        moving[index] = step.branch;
        writer.set(index, ranges[index], step.branch);
      } else if (moving[index]) {
        const { node, place } = ranges[index];
        const from = place.clock[moving[index]];
        const to = from + step.stride;
        if (to % WORD < from % WORD) met.word++;
        for (const name of ["end", "start"]) if (place[name][moving[index]] <= to) met[name]++;
        ranges[index] = { node, place: advancePlace(place, moving[index], to) };
        writer.advance(index, to);
      }
      const text = writer.encode(passed);
      expect(tidy(decodeToken(text))).toEqual({ passed, identity, ranges });
      // The moving branch is encoded last, so the text may differ from that of `encodeToken`.
      const fresh = new TokenWriter(identity, ranges);
      for (const [each, uuid] of moving.entries()) fresh.set(each, ranges[each], uuid);
      expect(text).toBe(fresh.encode(passed));
    }
  });
  expect(Math.min(...Object.values(met))).toBeGreaterThan(20);
});

test("one character changed, removed or added anywhere is a bad request", () => {
  const characters = fc.uniqueArray(fc.constantFrom(...CHARACTERS), { minLength: 2, maxLength: 2 });
  check(60, token, characters, (value, some) => {
    const text = encodeToken(value);
    const accepted = [];
    for (let at = 0; at <= text.length; at++) {
      const [before, after] = [text.slice(0, at), text.slice(at + 1)];
      const tried = at < 20 || at >= text.length - 1 ? [...some, "0", "A"] : some;
      const variants = tried.flatMap((each) => [before + each + after, before + each + text.slice(at)]);
      for (const variant of [before + after, ...variants]) {
        if (variant !== text && outcomeOf(variant) !== "bad_request") accepted.push([text, variant]);
      }
    }
    expect(accepted).toEqual([]);
  });
});

test("any bytes in a valid envelope are a bad request, and never another error", () => {
  check(1000, fc.uint8Array({ maxLength: 80, size: "max" }), (payload) => {
    const bytes = Buffer.from([0x92, 1, 0xc5, 0, payload.length, ...payload]);
    expect(outcomeOf(`1-${bytes.toString("base64url")}`)).toBe("bad_request");
  });
});
