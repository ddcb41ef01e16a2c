// What heavy clients are given is exact, although it is cut short, dropped and paced on the way.
import { randomBytes } from "node:crypto";
import { json } from "node:stream/consumers";
import { beforeAll, expect, test } from "vitest";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";

let cluster;
beforeAll(async () => {
  cluster = await sharedCluster();
});

test("every reader of a crowd gets every document once", async () => {
  const db = await createDatabase(cluster.http, "crowd");
  const ids = makeIds("doc", 60);
  await db.write(ids.map((_id, at) => ({ _id, text: "x".repeat(at === 50 ? 200_000 : 2000) })));
  const query = { include_docs: true };
  const kinds = [
    async () => (await db.changes(query)).results,
    async () => (await db.changes({ ...query, descending: true })).results,
    async () => (await db.pages({ ...query, limit: 30 })).results,
    async () => (await db.http.read(`${db.path}/_all_docs`, query)).rows,
    async () => (await db.http.post(`${db.path}/_all_docs`, { keys: ids }, query)).body.rows,
  ];
  const answers = await Promise.all(Array.from({ length: 45 }, (_, at) => kinds[at % kinds.length]()));
  for (const rows of answers) expect(rows.map(({ doc }) => doc._id).sort()).toEqual(ids);
});

test("a feed's long attachments are whole, also in its last row and through a projection", async () => {
  const db = await createDatabase(cluster.http, "attached");
  const [long, short] = [1_100_000, 10].map((length) => randomBytes(length).toString("base64"));
  await db.write([{ _id: 'é."/', _attachments: { long: { data: long }, short: { data: short } } }]);
  const query = { include_docs: true, attachments: true };
  const projection = { selector: {}, fields: ["_attachments"] };
  const pages = [
    await db.changes(query),
    await db.changes({ ...query, limit: 1, feed: "longpoll" }),
    (await db.http.post(`${db.path}/_changes`, projection, { ...query, filter: "_selector" })).body,
  ];
  for (const { results } of pages) {
    const attachments = results[0].doc._attachments;
    expect([attachments.long.data === long, attachments.short.data]).toEqual([true, short]);
  }
});

test("a long row is not cut inside a character", async () => {
  const db = await createDatabase(cluster.http, "astral", { q: 1, n: 3 });
  const texts = ["", "x"].map((shift) => shift + "😀".repeat(300_000));
  await db.write(texts.map((text, at) => ({ _id: `doc${at}`, text })));
  const { rows } = await db.http.read(`${db.path}/_all_docs`, { include_docs: true });
  expect(rows.map(({ doc }, at) => doc.text === texts[at])).toEqual([true, true]);
});

test("documents enter and leave hundreds of channels, a few to a commit, and a feed of them all is told", async () => {
  const db = await createDatabase(cluster.http, "wide", { q: 2, n: 3 });
  const ids = makeIds("doc", 8);
  const channels = makeIds("c", 400);
  const query = { channels: channels.join() };
  const removed = async () => (await db.changes(query)).results.map((row) => row.removed?.length ?? 0);
  for (const isIn of [true, false, true]) {
    await db.replace(ids, { channels: isIn ? channels : [] });
    expect(await removed()).toEqual(ids.map(() => (isIn ? 0 : channels.length)));
  }
  const { last_seq: since } = await db.changes(query);
  const waiting = await db.http.open("GET", `${db.path}/_changes`, { query: { ...query, since, feed: "longpoll" } });
  await db.write([{ _id: "late", channels: [channels[7]] }]);
  expect(idsOf((await json(waiting)).results)).toEqual(["late"]);
});
