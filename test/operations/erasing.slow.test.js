// The steps of docs/guides/erasing.md leave nothing of a document in any file, and no reader misses its removal.
import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { until } from "../support/cluster.js";
import { createConsumer } from "../support/consumer-routes.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useCluster } from "../support/fixtures.js";
import { buildFirstRelease, hasFirstRelease } from "../support/release.js";
import { findTraces } from "../support/traces.js";

const PARTS = ["id", "body", "oldBody", "channel", "leftChannel", "rivalBody", "rivalChannel", "fileName", "fileBytes"];
const OTHERS = makeIds("other", 40);

const makeSecrets = (labels) => Object.fromEntries(labels.map((label) => [label, randomBytes(12).toString("hex")]));
const labelsOf = (traces) => [...new Set(traces.map((trace) => trace.split(": ")[1]))].sort();
const outsideManifests = (traces) => traces.filter((trace) => !/^node\d\/.*MANIFEST-\d+: /.test(trace));

/** Writes a document with a history, a conflict and an attachment among others, and returns its secret strings. */
async function writePerson(db) {
  const secrets = makeSecrets(PARTS);
  const { id: _id } = secrets;
  await db.write(OTHERS.map((id) => ({ _id: id, channels: "public" })));
  await db.write([{ _id, text: secrets.oldBody, channels: [secrets.leftChannel] }]);
  const data = Buffer.from(secrets.fileBytes).toString("base64");
  const _attachments = { [secrets.fileName]: { content_type: "application/octet-stream", data } };
  await db.replace([_id], { text: secrets.body.repeat(100), channels: [secrets.channel], _attachments });
  const rival = { _id, _rev: "1-abc", text: secrets.rivalBody, channels: [secrets.rivalChannel] };
  await db.http.post(`${db.path}/_bulk_docs`, { docs: [rival], new_edits: false });
  await db.untilReplicated();
  return secrets;
}

/** Deletes the winner, and then the conflict that takes its place. */
async function deletePerson(db, { id }) {
  await db.remove([id]);
  await db.remove([id]);
}

async function compact({ http, path }) {
  expect((await http.post(`${path}/_compact`, {})).status).toBe(202);
  await until(async () => !(await http.read(path)).compact_running);
}

async function restart(cluster, db, bin) {
  await cluster.killAll("SIGTERM");
  cluster.bin = bin;
  await cluster.startAll();
  await db.untilReplicated();
}

const statusOf = async (db, query) => (await db.http.get(`${db.path}/_changes?${new URLSearchParams(query)}`)).status;

test("delete, trim and compact erase a document, and only its channels' readers get 410", async () => {
  const cluster = await useCluster();
  const db = await createDatabase(cluster.http, "people", { q: 2, n: 3 });
  const secrets = { ...(await writePerson(db)), ...makeSecrets(["localBody", "parkedReason"]) };
  await db.http.put(`${db.path}/_local/note`, { text: secrets.localBody });
  const since = (await db.changes()).last_seq;

  const consumer = await createConsumer(db);
  for (let taken = await consumer.take(); taken.batch; taken = await consumer.take()) {
    const failed = idsOf(taken.results).includes(secrets.id) ? [{ id: secrets.id, reason: secrets.parkedReason }] : [];
    await consumer.call("ack", { batch: taken.batch, failed });
  }
  // This moves the document into tables, and the search must be able to find every part of it there.
  await restart(cluster, db);
  expect(labelsOf(findTraces(cluster.dir, secrets))).toEqual(Object.keys(secrets).sort());

  await deletePerson(db, secrets);
  await db.http.delete(`${db.path}/_local/note?rev=0-1`);
  await db.untilReplicated();
  await consumer.drain();
  await db.trim();
  const afterTrim = (await db.changes()).last_seq;

  await cluster.kill("node3");
  await cluster.untilLive();
  await compact(db);
  await until(() => cluster.output("coordinator").includes("did not compact"));
  expect(findTraces(cluster.dirOf("node3"), secrets)).not.toEqual([]);
  await cluster.start("node3");
  await db.untilReplicated();
  await compact(db);
  // These stores are too small for a compaction to cut a table, so not even a manifest has any of the keys.
  expect(findTraces(cluster.dir, secrets)).toEqual([]);
  await restart(cluster, db);
  expect(findTraces(cluster.dir, secrets)).toEqual([]);

  expect(idsOf((await db.changes()).results)).toEqual(OTHERS);
  expect(await statusOf(db, { since, channels: secrets.channel })).toBe(410);
  expect(await statusOf(db, { since, channels: "public" })).toBe(200);
  expect(await statusOf(db, { since, channels: "unused" })).toBe(200);
  // A channel that comes back into use remembers its trim.
  await db.write([{ _id: secrets.id, channels: secrets.channel }]);
  expect(await statusOf(db, { since, channels: secrets.channel })).toBe(410);
  expect(idsOf((await db.changes({ since: afterTrim, channels: secrets.channel })).results)).toEqual([secrets.id]);

  await db.http.delete(db.path);
  await until(() => outsideManifests(findTraces(cluster.dir, secrets)).length === 0);
});

test.runIf(hasFirstRelease("erasing what release 0.1.0 left"))(
  "what release 0.1.0 left is erased, and that release then still answers 410",
  async () => {
    const bin = await buildFirstRelease();
    const cluster = await useCluster({ bin, nodes: 1 });
    const db = await createDatabase(cluster.http, "people", { q: 1, n: 1 });
    const secrets = await writePerson(db);
    const since = (await db.changes()).last_seq;
    await deletePerson(db, secrets);
    await db.trim();
    await compact(db);
    expect(labelsOf(findTraces(cluster.dir, secrets))).toContain("channel");

    await restart(cluster, db);
    await compact(db);
    await restart(cluster, db);
    expect(findTraces(cluster.dir, secrets)).toEqual([]);
    expect(await statusOf(db, { since, channels: "public" })).toBe(200);

    await restart(cluster, db, bin);
    expect(await statusOf(db, { since, channels: secrets.channel })).toBe(410);
    await db.write([{ _id: "newcomer", channels: secrets.channel }]);
    await restart(cluster, db);
    expect(await statusOf(db, { since, channels: secrets.channel })).toBe(410);
  },
);
