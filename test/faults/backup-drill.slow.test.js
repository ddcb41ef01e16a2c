// A database in use is backed up several times, lost, and restored on another cluster, where its readers go on.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ConsumerRoutes, createConsumer } from "../support/consumer-routes.js";
import { createDatabase, Database } from "../support/database.js";
import { useCluster, useDir, useProcess } from "../support/fixtures.js";
import { shardfeed } from "../support/processes.js";
import { ADMIN, sharedCluster } from "../support/shared-cluster.js";
import { until } from "../support/until.js";

const PAGE_ROWS = 25;
const WRITE_COUNT = 20;

const start = (cluster, ...args) =>
  useProcess(shardfeed(args, { env: { SHARDFEED_URL: cluster.url.replace("//", `//${ADMIN}@`) } }));

/** Creates, updates and deletes documents, and knows the revision of each that is live. */
class Writer {
  /** The document that was written longest ago comes first. */
  revs = new Map();
  #created = 0;

  async create(db, count) {
    const docs = Array.from({ length: count }, () => `doc${this.#created++}`);
    for (const { id, rev } of await db.write(docs)) this.revs.set(id, rev);
  }

  async churn(db) {
    const docs = [...this.revs].slice(0, WRITE_COUNT).map(([_id, _rev], at) => ({ _id, _rev, _deleted: at % 4 === 0 }));
    for (const [at, { id, rev }] of (await db.write(docs)).entries()) {
      this.revs.delete(id);
      if (!docs[at]._deleted) this.revs.set(id, rev);
    }
    await this.create(db, WRITE_COUNT / 2);
  }
}

/** Keeps a table from the rows that `fetchRows` gives, and fails on a row that is no newer than its document's last. */
class Follower {
  revs = new Map();
  #generations = new Map();

  constructor(fetchRows) {
    this.fetchRows = fetchRows;
  }

  /** Resolves with the number of rows. */
  async step(db) {
    const rows = await this.fetchRows(db);
    for (const { id, deleted, changes } of rows) {
      const generation = Number.parseInt(changes[0].rev, 10);
      expect(generation, `the generation of ${id}`).toBeGreaterThan(this.#generations.get(id) ?? 0);
      this.#generations.set(id, generation);
      if (deleted) this.revs.delete(id);
      else this.revs.set(id, changes[0].rev);
    }
    return rows.length;
  }

  async drain(db) {
    while ((await this.step(db)) > 0);
  }
}

function pagingReader() {
  let since = 0;
  return new Follower(async (db) => {
    const page = await db.changes({ since, limit: PAGE_ROWS });
    since = page.last_seq;
    return page.results;
  });
}

function worker() {
  return new Follower(async ({ http, path }) => {
    const consumer = new ConsumerRoutes(http, `${path}/_consumers/c`);
    const { batch, results } = await consumer.take({ limit: PAGE_ROWS });
    if (batch) await consumer.call("ack", { batch });
    return results;
  });
}

test("readers and a consumer go on in a restored database, with no row missed or repeated", async () => {
  const [source, dir] = [await sharedCluster(), useDir()];
  const db = await createDatabase(source.http, "db");
  await createConsumer(db, { since: 0 });
  const writer = new Writer();
  const followers = [pagingReader(), worker()];
  const use = async () => {
    await writer.churn(db);
    for (const follower of followers) await follower.step(db);
  };
  const trim = async () => {
    await db.untilReplicated();
    for (const follower of followers) await follower.drain(db);
    await db.trim();
  };
  /** Repeats `meanwhile` until the run has ended, and resolves with the run's kind. */
  const backUp = async (meanwhile) => {
    const child = start(source, "backup", "db", dir);
    await until(async () => {
      await meanwhile?.(child);
      return child.exit;
    });
    expect(child.exit.code, child.output).toBe(0);
    return child.stdout.match(/: (full|incremental),/)[1];
  };

  await writer.create(db, 200);
  expect(await backUp(use)).toBe("full");

  // This trim drops deletions that the backup lacks, and the next one only those that it has.
  await use();
  await trim();
  expect(await backUp(use)).toBe("full");
  expect(await backUp()).toBe("incremental");
  await trim();

  // The node dies once the run has made its draft. No write is under way then, so each has a known outcome.
  const runs = readdirSync(join(dir, "db")).length;
  const useAndKill = async () => {
    await use();
    if (source.isRunning("node2") && readdirSync(join(dir, "db")).length > runs) await source.kill("node2");
  };
  expect(await backUp(useAndKill)).toBe("incremental");
  if (source.isRunning("node2")) await source.kill("node2");

  // Each follower stops with rows unread, and one of them in its first pass through the database.
  followers.push(pagingReader());
  await use();
  await writer.create(db, 200);
  await use();
  const late = new Map();
  const writeLate = async () => {
    const [{ id, rev }] = await db.write([`late${late.size}`]);
    late.set(id, rev);
  };
  expect(await backUp(writeLate)).toBe("incremental");
  expect((await source.http.delete("/db")).status).toBe(200);

  const target = await useCluster({ nodes: 2, admin: ADMIN });
  expect(await start(target, "restore", dir).ended()).toMatchObject({ code: 0 });
  const restored = new Database(target.http, "/db");
  await writer.churn(restored);

  // Whatever was written during the last run may be in the backup or not.
  const { rows } = await target.http.read("/db/_all_docs");
  const expected = new Map([
    ...writer.revs,
    ...rows.filter(({ id }) => late.has(id)).map(({ id }) => [id, late.get(id)]),
  ]);
  expect(new Map(rows.map(({ id, value }) => [id, value.rev]))).toEqual(expected);
  for (const follower of followers) {
    await follower.drain(restored);
    expect(follower.revs).toEqual(expected);
  }
});
