// The real packages follow a feed while a node dies. Each must get every document, and once.
import { BasicAuthenticator, ChangesFollower, CloudantV1 } from "@ibm-cloud/cloudant";
import { EventSource } from "eventsource";
import nano from "nano";
import { afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";

const authorization = `Basic ${btoa("admin:secret")}`;
const [EARLY, LATE] = [makeIds("early", 200), makeIds("late", 200)];
/** More than the buffers between a node and a client hold, so that a reader is in the middle when the node dies. */
const BULK = makeIds("doc", 6000);

let cluster;
let bulk;

beforeAll(async () => {
  cluster = await sharedCluster();
  bulk = await createDatabase(cluster.http, "bulk");
  await bulk.load(BULK.map((_id) => ({ _id, text: "x".repeat(3000) })));
  await bulk.untilReplicated();
});
afterEach(async () => {
  await cluster.startAll();
  await bulk.untilReplicated();
});

const nanoReader = (db) => nano({ url: cluster.url, headers: { authorization } }).use(db).changesReader;

function follower(params) {
  const authenticator = new BasicAuthenticator({ username: "admin", password: "secret" });
  // With no tolerance for errors, a retry cannot hide a failure.
  return new ChangesFollower(new CloudantV1({ authenticator, serviceUrl: cluster.url }), params, 0);
}

/** `follow(take, fail)` starts a client on the database. */
async function expectToFollow(name, victim, follow) {
  const db = await createDatabase(cluster.http, name);
  const [rows, errors] = [[], []];
  await db.write(EARLY);
  follow(
    (row) => rows.push(row),
    (error) => errors.push(error),
  );
  await until(() => rows.length > 0 || errors.length > 0);
  await cluster.kill(victim);
  await db.write(LATE);
  await until(() => rows.length >= EARLY.length + LATE.length || errors.length > 0);
  expect({ ids: idsOf(rows), errors }).toEqual({ ids: [...EARLY, ...LATE], errors: [] });
}

test("nano's changesReader", () =>
  expectToFollow("nano", "node1", (take, fail) => {
    const reader = nanoReader("nano");
    onTestFinished(() => reader.stop());
    reader.start({ since: "0", batchSize: 10 }).on("change", take).on("error", fail);
  }));

test("nano's spool", async () => {
  const rows = [];
  let killed;
  await new Promise((resolve, reject) => {
    const spool = nanoReader("bulk").spool({ since: "0", includeDocs: true });
    spool.on("end", resolve).on("error", reject);
    spool.on("batch", (batch) => {
      killed ??= cluster.kill("node2");
      rows.push(...batch);
    });
  });
  await killed;
  expect(idsOf(rows)).toEqual(BULK);
});

test("Cloudant's ChangesFollower, listening", () =>
  expectToFollow("cloudant", "node3", (take, fail) => {
    const changes = follower({ db: "cloudant", since: "0" });
    onTestFinished(() => changes.stop());
    changes.start().on("data", take).on("error", fail);
  }));

test("Cloudant's ChangesFollower, one-off", async () => {
  const rows = [];
  for await (const row of follower({ db: "bulk", includeDocs: true }).startOneOff()) {
    if (rows.push(row) === 1) await cluster.kill("node1");
  }
  expect(idsOf(rows)).toEqual(BULK);
});

function eventSource(path) {
  const signedIn = (url, init) => fetch(url, { ...init, headers: { ...init.headers, authorization } });
  const source = new EventSource(cluster.url + path, { fetch: signedIn });
  onTestFinished(() => source.close());
  return source;
}

test("EventSource", () =>
  expectToFollow("events", "node2", (take, fail) => {
    const source = eventSource("/events/_changes?feed=eventsource&heartbeat=20");
    source.onmessage = ({ data }) => take(JSON.parse(data));
    source.onerror = fail;
  }));

test("an EventSource with `since=now` misses nothing when the coordinator crashes before its first row", async () => {
  const db = await createDatabase(cluster.http, "quiet");
  const source = eventSource("/quiet/_changes?feed=eventsource&since=now");
  const next = (type) => new Promise((resolve) => source.addEventListener(type, resolve));
  await next("start");
  const message = next("message");
  await cluster.restart(COORDINATOR);
  await db.write(["meanwhile"]);
  expect(JSON.parse((await message).data).id).toBe("meanwhile");
});
