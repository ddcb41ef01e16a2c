// Every node of a cluster is replaced while clients write and read.
import { setTimeout as sleep } from "node:timers/promises";
import { openLevelStore } from "@shardfeed/node";
import { expect, onTestFinished, test } from "vitest";
import { startTraffic } from "../chaos/traffic.js";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { copiesOf, startWithSpares } from "../support/members.js";

const [OLD, NEW] = [makeIds("node", 3), makeIds("node", 6).slice(3)];

const bytesOf = (index) => Buffer.alloc(index % 10 === 0 ? 300_000 : 3000, `attachment ${index} `);
const channelOf = (index) => (index % 2 === 0 ? "even" : "odd");

/** Writes documents with a channel and an attachment, and `_local` ones, and reads each back at once. */
function writeExtras(db) {
  const extras = { count: 0, busy: true };
  const write = async (index) => {
    const _attachments = {
      file: { content_type: "application/octet-stream", data: bytesOf(index).toString("base64") },
    };
    await db.write([{ _id: `doc${index}`, channels: [channelOf(index)], _attachments }]);
    expect((await db.http.put(`/extras/_local/mark${index}`, { index })).status).toBe(201);
    await checkExtra(db, index);
  };
  extras.done = (async () => {
    for (; extras.busy; extras.count++) await write(extras.count);
  })();
  return extras;
}

async function checkExtra({ http }, index) {
  expect(await http.read(`/extras/_local/mark${index}`)).toMatchObject({ index });
  expect((await http.get(`/extras/doc${index}/file`)).text === bytesOf(index).toString()).toBe(true);
}

/** The keys of a stopped node that belong to some copy. */
async function keysOfCopies(dir) {
  const store = await openLevelStore(dir);
  try {
    const rows = await store.entries({ gte: "!", lt: "\x7f", limit: 1000, bytesMax: 10_000_000 });
    return rows.map(([key]) => key).filter((key) => /^(\w+|~copy|~branch)\./.test(key));
  } finally {
    await store.close();
  }
}

test("a cluster grows from 3 nodes to 6 and retires the first 3, and its clients notice nothing", async () => {
  const { cluster, nodes, named, start } = await startWithSpares({ nodes: 6, given: 3 });
  onTestFinished(() => cluster.stop());
  const db = await createDatabase(cluster.http, "extras", { q: 2, n: 3 });
  const traffic = await startTraffic(cluster, { q: 4, seed: 1000 });
  const extras = writeExtras(db);
  onTestFinished(traffic.stop);
  await until(() => extras.count >= 4);
  const even = await db.changes({ channels: "even" });
  expect(OLD).toEqual(expect.arrayContaining(await traffic.away.nodes()));

  const grown = await nodes("add", ...NEW.map(named), "--rebalance");
  expect(Object.values(copiesOf(grown))).toEqual([3, 3, 3, 3, 3, 3]);
  await traffic.writers.progress(50);
  expect(copiesOf(await nodes("remove", ...OLD))).toEqual({ node4: 6, node5: 6, node6: 6 });
  await Promise.all(OLD.map((node) => cluster.kill(node, "SIGTERM")));
  await traffic.writers.progress(50);

  extras.busy = false;
  await extras.done;
  const { tailing, away } = await traffic.finish({ repeats: "none" });
  expect({ tailing: tailing.breaches, away: away.breaches }).toEqual({ tailing: [], away: [] });
  const indexes = Array.from({ length: extras.count }, (_, index) => index);
  for (const index of indexes) await checkExtra(db, index);
  const rest = await db.changes({ channels: "even", since: even.last_seq });
  const evens = indexes.flatMap((index) => (channelOf(index) === "even" ? [`doc${index}`] : []));
  expect(idsOf([...even.results, ...rest.results])).toEqual(evens.sort());
  for (const node of OLD) {
    // A node that is stopped while it clears a dropped copy goes on at its next start, and gets longer each time.
    let runMs = 0;
    const isCleared = async () => {
      if ((await keysOfCopies(cluster.dirOf(node))).length === 0) return true;
      await start(node);
      runMs += 500;
      await sleep(runMs);
      await cluster.kill(node, "SIGTERM");
      return false;
    };
    await until(isCleared, { what: `${node} to hold no key of any copy` });
  }

  // Neither its old flags nor the loss of its directory make a coordinator take the first three back.
  await cluster.wipe(COORDINATOR);
  await Promise.all([start(COORDINATOR), start("node1")]);
  await cluster.untilLive(NEW);
  expect(await cluster.http.read("/_membership")).toEqual({ all_nodes: NEW, cluster_nodes: NEW });
  await checkExtra(db, 0);
  await cluster.kill("node4", "SIGTERM");
  expect(await keysOfCopies(cluster.dirOf("node4"))).not.toEqual([]);
});
