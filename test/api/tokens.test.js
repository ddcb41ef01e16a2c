// Tokens: their length, what they say about each range, and how a `limit` is shared among the ranges.
import { rangeName, rangeOf } from "@shardfeed/core";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { createDatabase, idsOf, makeIds, prefixOf } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";

let cluster;
beforeAll(async () => {
  cluster = await sharedCluster();
});
beforeEach(() => cluster.startAll());

function countByRange(ids, q) {
  const counts = Array(q).fill(0);
  for (const id of ids) counts[rangeOf(id, q)]++;
  return counts;
}

test("at q=4 a caught-up token has at most 120 characters, however many failovers came before", async () => {
  const db = await createDatabase(cluster.http, "short");
  await db.write(makeIds("doc", 1000));
  let { last_seq } = await db.changes();
  expect(last_seq.length).toBeLessThanOrEqual(120);

  for (const [round, node] of [...cluster.nodes, ...cluster.nodes].entries()) {
    await cluster.kill(node);
    await db.write(makeIds(`round${round}-`, 50));
    await cluster.start(node);
    await db.untilReplicated();
    ({ last_seq } = await db.changes({ since: last_seq }));
    expect(last_seq.length).toBeLessThanOrEqual(120);
  }
  expect(prefixOf(last_seq)).toBe(1300);
});

test("_seq shows a token's node, range and seq for each range", async () => {
  const db = await createDatabase(cluster.http, "vector");
  const ids = makeIds("doc", 40);
  await db.write(ids);
  const vectorOf = (seen) =>
    countByRange(seen, 4).map((seq, range) => ({
      node: expect.toBeOneOf(cluster.nodes),
      range: rangeName(range, 4),
      seq,
    }));

  const part = await db.changes({ limit: 7 });
  expect(await db.decode(part.last_seq)).toMatchObject({ consistent: false, ranges: vectorOf(idsOf(part.results)) });
  expect(await db.decode((await db.changes()).last_seq)).toMatchObject({ consistent: true, ranges: vectorOf(ids) });
});

test("_ranges shows owners, failover logs, durable and stable seqs and watermarks through a failover", async () => {
  const db = await createDatabase(cluster.http, "inspected", { q: 1, n: 3 });
  const range = async () => (await db.ranges())["00000000-ffffffff"];
  const copiesAt = (nodes, high) => Object.fromEntries(nodes.map((node) => [node, { live: true, low: 1, high }]));
  expect(await range()).toMatchObject({ durable: 0, stable: 0, failover_log: [], copies: copiesAt(cluster.nodes, 1) });

  await db.write(makeIds("before", 10));
  await db.untilReplicated();
  const { owner, failover_log, ...first } = await range();
  expect(first).toMatchObject({ durable: 10, stable: 10, copies: copiesAt(cluster.nodes, 11) });
  expect(failover_log).toMatchObject([{ uuid: expect.stringMatching(/^[0-9a-f]{16}$/), node: owner, seq: 0 }]);

  await cluster.kill(owner);
  await db.write(makeIds("after", 5));
  const survivors = cluster.nodes.filter((node) => node !== owner);
  const second = await range();
  expect(second).toMatchObject({
    owner: expect.toBeOneOf(survivors),
    durable: 15,
    stable: 10,
    failover_log: [{ node: second.owner, seq: 10 }, ...failover_log],
    copies: { ...copiesAt(survivors, 16), [owner]: { live: false } },
  });
});

test("a limit takes from the ranges fairly, on every page", async () => {
  const db = await createDatabase(cluster.http, "fair");
  await db.load(makeIds("doc", 4000));

  let since = "0";
  for (let page = 1; page <= 5; page++) {
    const { results, last_seq, pending } = await db.changes({ since, limit: 100 });
    expect(results).toHaveLength(100);
    expect(Math.min(...countByRange(idsOf(results), 4))).toBeGreaterThanOrEqual(20);
    expect(pending).toBe(4000 - page * 100);
    since = last_seq;
  }
});

test("a limit smaller than q starves no range", async () => {
  const db = await createDatabase(cluster.http, "single");
  await db.write(makeIds("doc", 400));

  const rows = [];
  while (rows.length < 40) {
    const { results } = await db.changes({ since: rows.at(-1)?.seq ?? "0", limit: 1 });
    expect(results).toHaveLength(1);
    rows.push(...results);
  }
  expect(countByRange(idsOf(rows), 4)).not.toContain(0);
});

test("since works inside quotes, and a damaged token is a 400 that says so", async () => {
  const db = await createDatabase(cluster.http, "pasted");
  await db.write(["before"]);
  const token = (await db.changes()).last_seq;
  await db.write(["after"]);

  for (const since of [`"${token}"`, `'${token}'`, `“${token}”`, `‘${token}’`]) {
    expect(idsOf((await db.changes({ since })).results)).toEqual(["after"]);
  }
  const altered = token.slice(0, 30) + (token[30] === "A" ? "B" : "A") + token.slice(31);
  for (const since of [altered, token.slice(0, -4), `${token}AAAA`, `9${token}`]) {
    expect(await cluster.http.get("/pasted/_changes", { since })).toMatchObject({
      status: 400,
      body: { error: "bad_request", reason: expect.stringContaining("damaged") },
    });
  }
});
