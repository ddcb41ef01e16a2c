import {
  beyond,
  covers,
  FailoverLog,
  foldPlace,
  heldByQuorum,
  highestSeq,
  includes,
  isZero,
  join,
  mayServe,
  meet,
  readerAt,
  sameClock,
  ZERO,
} from "@shardfeed/core";
import fc from "fast-check";
import { expect, test } from "vitest";

const check = (...property) => fc.assert(fc.property(...property), { seed: 1, numRuns: 300 });
const clock = fc.dictionary(fc.constantFrom(..."abcd"), fc.integer({ min: 1, max: 4 }));

test("clocks are a distributive lattice, ordered by `includes`", () => {
  check(clock, clock, clock, (a, b, c) => {
    for (const [one, other] of [
      [join, meet],
      [meet, join],
    ]) {
      expect(one(a, a)).toEqual(a);
      expect(one(a, b)).toEqual(one(b, a));
      expect(one(one(a, b), c)).toEqual(one(a, one(b, c)));
      expect(one(a, other(a, b))).toEqual(a);
      expect(one(a, other(b, c))).toEqual(other(one(a, b), one(a, c)));
    }
    expect(join(a, ZERO)).toBe(a);
    expect(includes(a, b)).toBe(join(a, b) === a);
    expect(includes(a, b)).toBe(sameClock(meet(a, b), b));
    expect(includes(a, b)).toBe(isZero(beyond(b, a)));
    expect(join(b, beyond(a, b))).toEqual(join(a, b));
  });
});

test("a position is held by a quorum exactly when enough clocks cover it", () => {
  check(clock, fc.array(clock, { maxLength: 5 }), fc.integer({ min: 1, max: 5 }), (own, clocks, quorum) => {
    const held = heldByQuorum(own, clocks, quorum);
    for (const branch of "abcd") {
      for (let seq = 1; seq <= 4; seq++) {
        const holders = clocks.filter((each) => covers(each, branch, seq)).length;
        expect(covers(held, branch, seq)).toBe(covers(own, branch, seq) && holders >= quorum);
      }
    }
  });
});

/** Three copies write, restart and pull from each other. An entry's `past` is all that it implies, as a plain set. */
function play(steps) {
  const log = new FailoverLog();
  const entries = [];
  const copies = [0, 1, 2].map(() => ({ held: new Set(), last: undefined }));
  const moments = [new Set()];
  for (const { action, who, other, name } of steps) {
    const copy = copies[who];
    if (action === "restart") copy.last = undefined;
    if (action === "pull") for (const entry of copies[other].held) copy.held.add(entry);
    if (action === "write") {
      const { last, held } = copy;
      if (last) {
        copy.last = { position: [last.position[0], last.position[1] + 1], past: new Set([last, ...last.past]) };
      } else {
        const position = [`${name}${entries.length}`, highestSeq(clockOf(held)) + 1];
        log.add({ uuid: position[0], node: `node${who}`, first: position[1], base: log.frontier(clockOf(held)) });
        copy.last = { position, past: new Set(held) };
      }
      entries.push(copy.last);
      held.add(copy.last);
    }
    moments.push(new Set(copy.held));
  }
  return { log, entries, moments };
}

function clockOf(entries) {
  const reached = {};
  for (const {
    position: [branch, seq],
  } of entries)
    reached[branch] = Math.max(reached[branch] ?? 0, seq);
  return reached;
}

const step = fc.record({
  action: fc.constantFrom("write", "write", "restart", "pull"),
  who: fc.nat(2),
  other: fc.nat(2),
  name: fc.constantFrom(..."abcdef"),
});
const history = fc.array(step, { maxLength: 100, size: "max" });

test("a position implies just what its writer held, and a scan meets it after all that", () => {
  check(history, (steps) => {
    const { log, entries } = play(steps);
    const scan = entries.toSorted((a, b) => log.compare(a.position, b.position));
    for (const [index, entry] of scan.entries()) {
      const implied = scan.map((other) => log.implies(entry.position, other.position));
      expect(implied).toEqual(scan.map((other) => entry.past.has(other)));
      expect(implied.lastIndexOf(true)).toBeLessThan(index);
    }
    expect(log.ordered(clockOf(entries)).map(({ uuid }) => uuid)).toEqual([
      ...new Set(scan.map(({ position }) => position[0])),
    ]);
  });
});

test("a frontier is the entries that no other implies, and unfolds to the whole clock", () => {
  check(history, fc.nat(), (steps, pick) => {
    const { log, moments } = play(steps);
    const held = [...moments[pick % moments.length]];
    const whole = { ...clockOf(held), unknown: 3 };
    const tips = held.filter((entry) => !held.some((other) => other.past.has(entry)));
    expect(log.frontier(whole)).toEqual({ ...clockOf(tips), unknown: 3 });
    expect(log.unfold(log.frontier(whole))).toEqual(whole);
    expect(log.unfold(whole)).toEqual(whole);
    expect(log.count(whole)).toBe(held.length);
  });
});

test("the log's arithmetic on frontiers agrees with plain arithmetic on unfolded clocks", () => {
  const picks = fc.array(fc.tuple(fc.nat(), fc.nat(9)), { minLength: 4, maxLength: 4 });
  check(history, picks, fc.integer({ min: 1, max: 4 }), (steps, chosen, quorum) => {
    const { log, entries, moments } = play(steps);
    const wholes = chosen.map(([pick, unknown]) => ({
      ...clockOf(moments[pick % moments.length]),
      ...(unknown > 7 && { unknown }),
    }));
    const [a, b] = wholes;
    const [foldedA, foldedB, ...rest] = wholes.map((whole) => log.frontier(whole));
    expect(log.includes(foldedA, foldedB)).toBe(includes(a, b));
    expect(log.join(foldedA, foldedB)).toEqual(log.frontier(join(a, b)));
    expect(log.meet(foldedA, foldedB)).toEqual(log.frontier(meet(a, b)));
    expect(log.beyond(b, foldedA)).toEqual(beyond(b, a));
    expect(log.count(foldedA)).toBe(moments[chosen[0][0] % moments.length].size);
    expect(log.heldByQuorum(foldedA, [foldedA, foldedB, ...rest], quorum)).toEqual(
      log.frontier(heldByQuorum(a, wholes, quorum)),
    );
    const positions = entries.map(({ position }) => position).sort((one, other) => log.compare(one, other));
    expect(positions.map(([branch]) => log.seqOn(foldedA, branch))).toEqual(
      positions.map(([branch]) => a[branch] ?? 0),
    );
    const between = log
      .stretches(foldedA, foldedB)
      .flatMap(({ branch, first, last }) =>
        Array.from({ length: last - first + 1 }, (_, index) => [branch, first + index]),
      );
    expect(between).toEqual(positions.filter((position) => covers(b, ...position) && !covers(a, ...position)));
  });
});

test("a folded place unfolds to the same reader on every copy that may serve it", () => {
  const picks = fc.array(fc.nat(), { minLength: 5, maxLength: 5 });
  check(history, picks, (steps, chosen) => {
    const { log, entries, moments } = play(steps);
    const [reached, end, start, durable, theirs] = chosen.map((pick) => clockOf(moments[pick % moments.length]));
    const copy = { log, synced: log.frontier(clockOf(entries)), durable: log.frontier(durable), trimmed: ZERO };
    const place = foldPlace(copy, readerAt(log, { clock: reached, end, start }), []);
    const reader = readerAt(log, place);
    expect(log.unfold(reader.clock)).toEqual(reached);
    expect(join(reached, log.unfold(reader.end))).toEqual(join(reached, end));
    expect(join(reached, log.unfold(reader.start))).toEqual(join(reached, start));
    const folding = Object.keys(reached).filter((uuid) => uuid in durable);
    const leftOut = folding.reduce((all, uuid) => join(all, log.unfold(log.branch(uuid).base)), ZERO);
    expect(place.clock).toEqual(beyond(reached, leftOut));
    expect(isZero(place.end)).toBe(includes(reached, end));
    expect(place.folded.filter((uuid) => !(uuid in durable))).toEqual([]);
    expect(foldPlace(copy, reader, place.folded)).toEqual(place);

    const theirLog = new FailoverLog();
    for (const branch of log.ordered(theirs)) theirLog.add(branch);
    if (mayServe({ log: theirLog, synced: log.frontier(theirs), durable: ZERO, trimmed: ZERO }, place)) {
      expect(theirLog.unfold(readerAt(theirLog, place).clock)).toEqual(reached);
    }
  });
});
