// The main promise: when nodes die and return, a token resumes exactly, with nothing missed and nothing repeated.
import { describe, expect, test } from "vitest";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds, prefixOf } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";

async function setUp() {
  const cluster = await sharedCluster();
  return { cluster, db: await createDatabase(cluster.http, "db") };
}

describe("one node dies", () => {
  test.each(["node1", "node2", "node3"])("without %s, every row's token resumes exactly", async (victim) => {
    const { cluster, db } = await setUp();
    await db.write(makeIds("before", 40));
    const { results, last_seq } = await db.changes();
    expect(await db.nodesOf(last_seq)).toContain(victim);

    await cluster.kill(victim);
    const after = makeIds("after", 20);
    await db.write(after);

    for (const [index, { seq }] of results.entries()) {
      const rest = await db.changes({ since: seq });
      expect(idsOf(rest.results)).toEqual([...after, ...idsOf(results.slice(index + 1))]);
      expect(prefixOf(rest.last_seq)).toBe(60);
    }
    expect(await db.nodesOf((await db.changes({ since: last_seq })).last_seq)).not.toContain(victim);
  });

  test("in the middle of a response, which goes on from other copies", async () => {
    const { cluster, db } = await setUp();
    // 48 MB: far more than sockets and read-ahead hold, so most of it is still on the nodes at the kill.
    const ids = makeIds("doc", 6000);
    const filler = "x".repeat(8000);
    await db.load(ids.map((_id) => ({ _id, filler })));

    const response = await cluster.http.open("GET", "/db/_changes?include_docs=true");
    let text = "";
    let servers;
    for await (const chunk of response.setEncoding("utf8")) {
      text += chunk;
      const token = !servers && /"seq":"([^"]+)"/.exec(text)?.[1];
      if (!token) continue;
      servers = await db.nodesOf(token);
      await cluster.kill(servers[0]);
    }

    const { results, last_seq, pending } = JSON.parse(text);
    expect(idsOf(results)).toEqual(ids);
    expect(results.every((row, index) => row.doc.filler === filler && prefixOf(row.seq) === index + 1)).toBe(true);
    expect(pending).toBe(0);
    expect(await db.nodesOf(last_seq)).not.toContain(servers[0]);
  });

  test("under load: no write, read or longpoll fails, and the reader sees each document once", async () => {
    const { cluster, db } = await setUp();
    const written = [];
    const seen = [];
    let busy = true;

    async function write(writer) {
      for (let count = 0; busy; count++) {
        const id = `${writer}-${count}`;
        const { status, body } = await cluster.http.put(`/db/${id}`, { count });
        expect({ status, body }).toMatchObject({ status: 201 });
        written.push(id);
        expect(await cluster.http.read(`/db/${id}`)).toEqual({ _id: id, _rev: body.rev, count });
      }
    }
    let since = "0";
    async function follow() {
      while (busy) {
        const page = await db.changes({ since, feed: "longpoll", timeout: 500 });
        seen.push(...page.results);
        since = page.last_seq;
      }
    }
    async function disturb() {
      const progress = (goal = written.length + 50) => until(() => !busy || written.length >= goal);
      for (const node of cluster.nodes) {
        await progress();
        await cluster.kill(node);
        await progress();
        await cluster.start(node);
      }
      await progress();
    }
    const tasks = [write("a"), write("b"), write("c"), write("d"), follow(), disturb()];
    await Promise.race(tasks).finally(() => {
      busy = false;
      return Promise.allSettled(tasks);
    });
    await Promise.all(tasks);

    seen.push(...(await db.changes({ since })).results);
    expect(idsOf(seen)).toEqual(written.sort());
  });

  test("a longpoll that is waiting wakes for a write to a range whose owner died", async () => {
    const { cluster, db } = await setUp();
    await db.write(makeIds("before", 20));
    const { last_seq } = await db.changes();
    const { range } = await cluster.http.read("/db/_shards/after");
    const query = { feed: "longpoll", since: last_seq, heartbeat: 50 };
    const waiting = await cluster.http.open("GET", "/db/_changes", { query });

    await cluster.kill((await db.ranges())[range].owner);
    await db.write(["after"]);

    expect(idsOf(JSON.parse(Buffer.concat(await waiting.toArray())).results)).toEqual(["after"]);
  });

  test("a node that only goes silent is passed over too", async () => {
    const { cluster, db } = await setUp();
    await db.write(makeIds("before", 20));
    const { last_seq } = await db.changes();

    cluster.freeze("node1");
    const after = makeIds("after", 20);
    await db.write(after);
    const page = await db.changes({ since: last_seq });
    expect(idsOf(page.results)).toEqual(after);

    cluster.thaw("node1");
    await db.untilReplicated();
    expect(idsOf((await db.changes()).results)).toEqual([...after, ...makeIds("before", 20)]);
  });
});

test("with two of three dead, writes get 202 and the feed goes on, also once they return", async () => {
  const { cluster, db } = await setUp();
  await db.write(makeIds("before", 20));
  await db.untilReplicated();
  const { last_seq } = await db.changes();

  await Promise.all([cluster.kill("node1"), cluster.kill("node2")]);
  expect((await cluster.http.put("/db/single", {})).status).toBe(202);
  const alone = makeIds("alone", 20);
  await db.write(alone, { status: 202 });
  const page = await db.changes({ since: last_seq });
  expect(idsOf(page.results)).toEqual([...alone, "single"]);

  await cluster.startAll();
  await db.write(["later"]);
  expect(idsOf((await db.changes({ since: page.last_seq })).results)).toEqual(["later"]);
});

test.each([
  ["with its data", "kill"],
  ["empty", "wipe"],
])("a node that returns %s catches up by itself, and can then serve everything alone", async (_, lose) => {
  const { cluster, db } = await setUp();
  const [before, missed] = [makeIds("before", 200), makeIds("missed", 200)];
  const [doomed] = await db.write(before);
  const { last_seq } = await db.changes();

  await cluster[lose]("node2");
  await db.write([...missed, { _id: doomed.id, _rev: doomed.rev, _deleted: true }]);
  await cluster.start("node2");
  await db.untilReplicated();
  await Promise.all([cluster.kill("node1"), cluster.kill("node3")]);

  expect(idsOf((await db.changes({ since: last_seq })).results)).toEqual([doomed.id, ...missed]);
  expect(idsOf((await db.changes()).results)).toEqual([...before, ...missed]);
  expect(idsOf((await cluster.http.read("/db/_all_docs")).rows)).toEqual([...before.slice(1), ...missed]);
});

test.each(["SIGTERM", "SIGKILL"])("after %s to everything, all data and all tokens still work", async (signal) => {
  const { cluster, db } = await setUp();
  await db.write(makeIds("a", 15).map((_id) => ({ _id, text: `${_id} ✓` })));
  await cluster.restart("node1");
  await db.write(makeIds("b", 15));
  const { results, last_seq } = await db.changes();
  const listing = await cluster.http.read("/db/_all_docs", { include_docs: true });
  expect(listing.rows).toHaveLength(30);

  await cluster.killAll(signal);
  await cluster.startAll();

  expect(await cluster.http.read("/db/_all_docs", { include_docs: true })).toEqual(listing);
  for (const [index, { seq }] of results.entries()) {
    expect(idsOf((await db.changes({ since: seq })).results)).toEqual(idsOf(results.slice(index + 1)));
  }
  await db.write(["later"]);
  expect(idsOf((await db.changes({ since: last_seq })).results)).toEqual(["later"]);
});

test("a token outlives the coordinator that gave it", async () => {
  const { cluster, db } = await setUp();
  await db.write(makeIds("before", 20));
  const { last_seq } = await db.changes();

  await cluster.restart(COORDINATOR);
  await db.write(["after"]);

  expect(idsOf((await db.changes({ since: last_seq })).results)).toEqual(["after"]);
});
