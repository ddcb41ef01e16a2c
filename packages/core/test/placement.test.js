import { beginMove, countCopies, endMove, holdersOf, placeRanges, planMove, swapMove } from "@shardfeed/core";
import fc from "fast-check";
import { expect, test } from "vitest";

const SEEDED = { seed: 7, numRuns: 300 };

const member = (name, zone = "", state = "active") => ({ name, address: name, zone, state });
const membersIn = (zones) => zones.map((zone, index) => member(`n${index}`, zone));
const namesOf = (members) => members.map(({ name }) => name);
const databaseOn = (placement, name = "db") => ({ name, version: 1, nodes: [...new Set(placement.flat())], placement });
const rangesOf = (databases) => databases.flatMap(({ placement }) => placement);
const zonesOf = (members, nodes) => new Set(nodes.map((node) => members.find(({ name }) => name === node).zone)).size;

function gapOf(databases, members) {
  const counts = countCopies(databases);
  const loads = members.map(({ name }) => counts.get(name) ?? 0);
  return Math.max(...loads) - Math.min(...loads);
}

/** Makes every planned move. Fails if they outnumber the copies several times over. */
function settle(before, members, { rebalancing = false, live = namesOf(members) } = {}) {
  let databases = before;
  for (let moves = 0; moves <= 3 * rangesOf(before).flat().length; moves++) {
    const planned = planMove(databases, { members, rebalancing }, live);
    if (!planned) return { databases, moves };
    const begun = beginMove(planned);
    const after = endMove(swapMove(begun, begun.move));
    databases = databases.map((database) => (database === planned.database ? after : database));
  }
  throw new Error("The moves do not end");
}

/** Generates members, and databases that are placed on them at random. */
function clusters(zone, { spare = 0 } = {}) {
  return fc.array(zone, { minLength: 1 + spare, maxLength: 9 }).chain((zones) => {
    const members = membersIn(zones);
    const placement = fc
      .integer({ min: 1, max: Math.min(4, members.length - spare) })
      .chain((n) => fc.array(fc.shuffledSubarray(namesOf(members), { minLength: n, maxLength: n }), { minLength: 1 }));
    const databases = fc.array(placement, { minLength: 1, maxLength: 5 });
    return databases.map((all) => ({ members, databases: all.map((each, index) => databaseOn(each, `db${index}`)) }));
  });
}

const NO_ZONE = fc.constant("");
const SOME_ZONE = fc.constantFrom("a", "b", "c", "d");
const shapes = (zone) =>
  fc.tuple(fc.array(zone, { minLength: 1, maxLength: 12 }), fc.integer({ min: 1, max: 64 }), fc.nat(4), fc.nat(99));

test("a new database's copies and owners are spread to within one", () => {
  const property = fc.property(shapes(NO_ZONE), ([zones, q, extra, offset]) => {
    const [members, n] = [membersIn(zones), Math.min(1 + extra, zones.length)];
    const placement = placeRanges(members, q, n, offset);
    expect(placement.map((nodes) => new Set(nodes).size)).toEqual(Array(q).fill(n));
    expect(gapOf([{ placement }], members)).toBeLessThanOrEqual(1);
    expect(gapOf([{ placement: placement.map(([owner]) => [owner]) }], members)).toBeLessThanOrEqual(1);
  });
  fc.assert(property, SEEDED);
});

test("a new range is in as many zones as it can be", () => {
  const property = fc.property(shapes(SOME_ZONE), ([zones, q, extra, offset]) => {
    const [members, n] = [membersIn(zones), Math.min(1 + extra, zones.length)];
    for (const nodes of placeRanges(members, q, n, offset))
      expect(zonesOf(members, nodes)).toBe(Math.min(n, new Set(zones).size));
  });
  fc.assert(property, SEEDED);
});

test("a rebalance without zones ends with the nodes within one copy", () => {
  const property = fc.property(clusters(NO_ZONE), ({ members, databases }) => {
    expect(gapOf(settle(databases, members, { rebalancing: true }).databases, members)).toBeLessThanOrEqual(1);
  });
  fc.assert(property, SEEDED);
});

test("a rebalance with zones ends with each range in as many as it can be, and each zone even", () => {
  const property = fc.property(clusters(SOME_ZONE), ({ members, databases: before }) => {
    const { databases } = settle(before, members, { rebalancing: true });
    const zones = new Set(members.map(({ zone }) => zone));
    for (const nodes of rangesOf(databases)) expect(zonesOf(members, nodes)).toBe(Math.min(nodes.length, zones.size));
    for (const zone of zones) {
      const mates = members.filter((each) => each.zone === zone);
      expect(gapOf(databases, mates)).toBeLessThanOrEqual(1);
    }
  });
  fc.assert(property, SEEDED);
});

test("retiring a node moves its copies once each and no others, with or without zones", () => {
  const states = fc.constantFrom("draining", "leaving", "gone");
  const property = fc.property(clusters(fc.oneof(NO_ZONE, SOME_ZONE), { spare: 1 }), states, (cluster, state) => {
    const members = cluster.members.with(0, { ...cluster.members[0], state });
    const live = namesOf(members).slice(state === "gone" ? 1 : 0);
    const { databases, moves } = settle(cluster.databases, members, { live });
    expect(moves).toBe(countCopies(cluster.databases).get("n0") ?? 0);
    expect(countCopies(databases).has("n0")).toBe(false);
    for (const nodes of rangesOf(databases)) expect(new Set(nodes).size).toBe(nodes.length);
    expect(() => settle(databases, members, { live, rebalancing: true })).not.toThrow();
  });
  fc.assert(property, SEEDED);
});

test("growing from 3 nodes to 6 moves half the copies, and evens out each database", () => {
  const members = membersIn(Array(6).fill(""));
  const before = [0, 1, 2].map((offset) => databaseOn(placeRanges(members.slice(0, 3), 8, 3, offset), `db${offset}`));
  expect(settle(before, members).moves).toBe(0);
  const { databases, moves } = settle(before, members, { rebalancing: true });
  expect(moves).toBe(36);
  for (const database of databases) expect(gapOf([database], members)).toBeLessThanOrEqual(1);
});

test("a gone node's copies come first, and nothing moves to or past a node that is away", () => {
  const members = [member("a", "", "draining"), member("b", "", "gone"), member("c"), member("d")];
  const database = databaseOn([
    ["a", "c"],
    ["b", "c"],
  ]);
  const plan = (live) => planMove([database], { members, rebalancing: false }, live);
  expect(plan(["a", "c", "d"])).toMatchObject({ range: 1, from: "b", to: "d" });
  expect(plan(["a", "c"])).toBeUndefined();
  expect(plan(["a", "d"])).toBeUndefined();
});

test("a move adds, swaps and deletes a copy, and tokens keep their nodes' indexes", () => {
  const database = databaseOn([["a", "b"]]);
  const begun = beginMove({ database, range: 0, from: "a", to: "c" });
  const swapped = swapMove(begun, begun.move);
  const steps = [begun, swapped, endMove(swapped), endMove(begun)];
  expect(steps.map((step) => [step.version, step.placement[0].join(""), holdersOf(step, 0).join("")])).toEqual([
    [2, "ab", "abc"],
    [3, "cb", "cba"],
    [4, "cb", "cb"],
    [3, "ab", "ab"],
  ]);
  for (const { nodes } of steps) expect(nodes).toEqual(["a", "b", "c"]);
});

test("among 2,000 databases on 32 nodes, a plan goes from a fullest node to an empty one", () => {
  const members = membersIn(Array(32).fill(""));
  const old = members.slice(0, 30);
  const databases = Array.from({ length: 2000 }, (_, index) => databaseOn(placeRanges(old, 4, 3, index)));
  const counts = countCopies(databases);
  const { from, to } = planMove(databases, { members, rebalancing: true }, namesOf(members));
  expect([counts.get(from), counts.get(to)]).toEqual([Math.max(...counts.values()), undefined]);
});
