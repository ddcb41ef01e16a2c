// Filters that run for seconds.
import { beforeAll, expect, test } from "vitest";
import { until } from "../support/cluster.js";
import { idsOf, makeIds } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { ask, design, page, SCRIPT, SELECTOR, seededDatabase } from "./filtering.js";

let cluster;
beforeAll(async () => {
  cluster = await sharedCluster();
});

const database = (docs, q) => seededDatabase(cluster.http, docs, q);

test("while an endless script and regex run to their deadline, other requests are served", async () => {
  const docs = makeIds("d", 40).map((_id) => ({ _id, text: `${"a".repeat(60)}!` }));
  const hostile = await database([design("function () { for (;;) new Array(1e5).join('x'); }"), ...docs], 1);
  const other = await database([design("function (doc) { return doc._id === 'd1'; }"), ...docs]);
  let running = 2;
  const attempts = [ask(hostile, SCRIPT), ask(hostile, SELECTOR, { selector: { text: { $regex: "^(a+)+$" } } })];
  for (const attempt of attempts) attempt.then(() => running--);

  for (let round = 0; round < 3; round++) {
    await hostile.write([`meanwhile${round}`]);
    expect(idsOf((await page(other, SCRIPT)).results)).toEqual(["d1"]);
  }
  expect(running).toBe(2);
  for (const answer of await Promise.all(attempts)) {
    // With under a fifth of a core they never have their time. The sandbox's own tests hold the 400 on any machine.
    expect(`${answer.status} ${answer.body.reason}`).toMatch(/^400 .*ran for more than 5000 ms|^503 .*too busy/);
  }
  expect(idsOf((await page(hostile, SELECTOR, { selector: { _id: { $regex: "^d1$" } } })).results)).toEqual(["d1"]);
});

test("a node that dies in the middle of a slow filter costs no row", async () => {
  const source = `function (doc) {
    if (doc._id.endsWith("0")) log("judging");
    for (const end = Date.now() + 10; Date.now() < end; );
    return doc.keep;
  }`;
  const docs = makeIds("d", 400).map((_id, index) => ({ _id, keep: index % 3 === 0 }));
  const db = await database([design(source), ...docs]);
  await db.untilReplicated();
  let finished = false;
  const reading = page(db, SCRIPT).finally(() => {
    finished = true;
  });
  await until(() => cluster.output("node2").includes("judging"));
  expect(finished).toBe(false);
  await cluster.kill("node2");
  const expected = docs.filter(({ keep }) => keep).map(({ _id }) => _id);
  expect(idsOf((await reading).results)).toEqual(expected);

  // Writes now begin new branches, which look-ups must take in order.
  const { last_seq } = await db.changes();
  const later = makeIds("later", 100);
  await db.write(later);
  const doc_ids = [...expected.slice(0, 20), ...later.slice(0, 20)];
  expect(idsOf((await page(db, { filter: "_doc_ids", since: last_seq }, { doc_ids })).results)).toEqual(
    later.slice(0, 20),
  );
  for (const descending of [false, true]) {
    expect(idsOf((await page(db, { filter: "_doc_ids", descending }, { doc_ids })).results)).toEqual(doc_ids);
  }
});
