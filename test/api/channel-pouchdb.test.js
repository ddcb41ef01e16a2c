// PouchDB as a member of a database with `channel_access`: with its own sync, and with the client's pull.
import { randomUUID } from "node:crypto";
import { Shardfeed } from "@shardfeed/client";
import { beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { makeIds } from "../support/database.js";
import { contentsOf, urlOf } from "../support/devices.js";
import { PouchDB } from "../support/pouchdb.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { createTeamDatabase, setRoles } from "../support/teams.js";

const RED = { channels: "role:red" };
const BLUE = { channels: "role:blue" };
const file = (text) => ({ _attachments: { "a.txt": { content_type: "text/plain", data: btoa(text) } } });

let http;
let db;
let ann;
let device;
let count = 0;
beforeAll(async () => {
  ({ http } = await sharedCluster());
});
beforeEach(async () => {
  db = await createTeamDatabase(http, `pouch${count++}`, { q: 2, n: 1 });
  ann = await setRoles(db, "ann", ["red"]);
  device = new PouchDB(randomUUID(), { adapter: "memory", auto_compaction: true });
});

const join = (...roles) => setRoles(db, "ann", roles);
const ids = async () => Object.keys(await contentsOf(device));
const edit = async (id, members) => device.put({ ...(await device.get(id)), ...members });
const fileOn = async (id) => String(await device.getAttachment(id, "a.txt"));
const onServer = (id, query) => http.read(`${db.path}/${id}`, query);
const branch = (_id, path, members) => {
  const _revisions = { start: path.length, ids: [...path] };
  return http.post(`${db.path}/_bulk_docs`, { new_edits: false, docs: [{ _id, _revisions, ...members }] });
};

describe("PouchDB's own sync", () => {
  const sync = () => device.sync(urlOf(ann));

  test("carries edits, attachments, conflicts and deletions both ways", async () => {
    await db.write([
      { _id: "both", ...RED },
      { _id: "theirs", ...RED, ...file("down") },
      { _id: "doomed", ...RED },
      { _id: "hidden", ...BLUE },
    ]);
    await device.put({ _id: "mine", channels: "user:ann", ...file("up") });
    await sync();
    expect([await ids(), await fileOn("theirs")]).toEqual([["both", "doomed", "mine", "theirs"], "down"]);
    expect((await http.get(`${db.path}/mine/a.txt`)).text).toBe("up");

    await Promise.all([edit("both", { by: "ann" }), edit("theirs", { n: 1 }), edit("mine", { _deleted: true })]);
    await db.replace(["both"], { ...RED, by: "bob" });
    await db.remove(["doomed"]);
    await sync();
    const both = await device.get("both", { conflicts: true });
    expect(both).toEqual(await onServer("both", { conflicts: true }));
    await device.remove("both", both._conflicts[0]);
    expect((await sync()).push.errors).toEqual([]);
    expect(await onServer("both", { conflicts: true })).not.toHaveProperty("_conflicts");
    expect(await ids()).toEqual(["both", "theirs"]);
    expect(await contentsOf(device)).toEqual(await contentsOf(ann));
  });

  test("empties a document that moves out, and takes a conflict in another channel as an empty one", async () => {
    await db.write([{ _id: "mover", ...RED, ...file("x") }]);
    await branch("mixed", "z", RED);
    await branch("mixed", "b", { ...BLUE, ...file("hush") });
    await sync();
    await db.replace(["mover"], { ...BLUE, secret: "hush" });
    await sync();
    expect((await sync()).push).toMatchObject({ docs_written: 0, errors: [] });
    expect(await contentsOf(device)).toEqual({ mixed: RED, mover: {} });
    expect(await device.get("mixed", { rev: "1-b" })).toEqual({ _id: "mixed", _rev: "1-b" });
    await db.replace(["mover"], { ...RED, n: 3 });
    await sync();
    expect(await device.get("mover", { conflicts: true })).toEqual(await onServer("mover"));
  });

  test("goes on live after a denied push, and follows its user into a team", async () => {
    const blue = makeIds("blue", 130);
    await db.replace(blue, BLUE);
    const denied = [];
    const live = device.sync(urlOf(ann), { live: true }).on("denied", ({ doc }) => denied.push(doc.id));
    await device.bulkDocs([
      { _id: "foreign", ...BLUE },
      { _id: "own", ...RED },
    ]);
    await expect.poll(() => denied).toEqual(["foreign"]);
    await join("red", "blue");
    await expect.poll(ids).toEqual([...blue, "foreign", "own"]);
    await edit("blue1", { done: true });
    await expect.poll(() => onServer("blue1")).toMatchObject({ done: true });
    expect(await onServer("own")).toMatchObject(RED);
    live.cancel();
    await live;
  });

  test("fails once a trim has taken a deletion that it needs", async () => {
    await db.replace(["a"], RED);
    await sync();
    await db.remove(["a"]);
    await db.trim();
    await expect(device.replicate.from(urlOf(ann))).rejects.toMatchObject({ status: 410 });
  });
});

describe("the client's pull", () => {
  const pull = ({ fetch, into = device, ...options } = {}) =>
    new Shardfeed(urlOf({ http: ann.http, path: "" }), { fetch })
      .database(db.path.slice(1))
      .pull(into, { follow: false, ...options });
  /** Without a checkpoint, the push offers every leaf that the device has. */
  const push = (as = ann) => device.replicate.to(urlOf(as), { checkpoint: false });
  const pullAs = async (roles, options) => {
    await join(...roles);
    await pull(options);
  };

  test("removes a team's documents and brings them back, again and again, and no push tells the server", async () => {
    await db.write([{ _id: "a", ...RED, ...file("kept") }, ...makeIds("b", 120).map((_id) => ({ _id, ...RED }))]);
    const { update_seq: since } = await http.read(db.path);
    for (let round = 0; round < 2; round++) {
      await pullAs(["red"]);
      await pullAs([], { onUnsentEdit: expect.unreachable });
      expect(await ids()).toEqual([]);
    }
    for (const as of [ann, db]) expect(await push(as)).toMatchObject({ docs_read: 0 });
    await pullAs(["red"]);
    expect(await contentsOf(device)).toEqual(await contentsOf(ann));
    expect(await push()).toMatchObject({ docs_read: 0 });
    expect((await db.changes({ since })).results).toEqual([]);

    await edit("a", { done: true });
    await edit("b1", { _deleted: true });
    await db.replace(["b2"], { ...RED, n: 2 });
    await db.remove(["b3"]);
    await push();
    await pull();
    expect(await contentsOf(device)).toEqual(await contentsOf(ann));
    expect([await fileOn("a"), (await http.get(`${db.path}/a/a.txt`)).text]).toEqual(["kept", "kept"]);
    for (const id of ["a", "b2"])
      expect(await device.get(id, { conflicts: true })).toEqual(await onServer(id, { conflicts: true }));
  });

  test("the server drops a device's tombstone that a push sends unasked", async () => {
    await db.write([{ _id: "a", ...RED }]);
    await pull();
    await pullAs([]);
    const docs = (await device.get("a", { open_revs: "all", revs: true })).map(({ ok }) => ok);
    expect((await http.post(`${db.path}/_bulk_docs`, { docs, new_edits: false })).body).toEqual([]);
    expect(await contentsOf(db)).toEqual({ a: RED });
  });

  test("keeps the server's winner among conflicts that return, and leaves out those of other channels", async () => {
    for (const hash of "bc") await branch("a", [hash, "a"], { ...RED, hash });
    await branch("a", "0a", BLUE);
    await pull();
    expect((await device.get("a", { conflicts: true }))._conflicts).toEqual(["2-b"]);
    await pullAs([]);
    expect(await ids()).toEqual([]);
    await pullAs(["red"]);
    expect(await device.get("a")).toMatchObject({ hash: "c" });
    await branch("a", "da", { ...RED, hash: "d" });
    await pull();
    const { hash, _conflicts } = await device.get("a", { conflicts: true });
    expect([hash, _conflicts.length]).toEqual(["d", 2]);
    for (const rev of _conflicts) await device.remove("a", rev);
    await push();
    await pull();
    expect(await onServer("a", { conflicts: true })).toMatchObject({ hash: "d", _conflicts: ["2-0"] });
    expect(await device.get("a", { conflicts: true })).not.toHaveProperty("_conflicts");
  });

  test("removes a document that moves out, and fills in one that PouchDB's own pull has emptied", async () => {
    await db.replace(["emptied", "mover"], RED);
    await db.replace(["emptied"], { ...BLUE, ...file("back") });
    await device.replicate.from(urlOf(ann));
    await pullAs(["red", "blue"]);
    expect(await fileOn("emptied")).toBe("back");
    await edit("mover", { n: 1 });
    await push();
    await db.replace(["mover"], { channels: "role:green" });
    await pull({ onUnsentEdit: expect.unreachable });
    expect(await ids()).toEqual(["emptied"]);
  });

  test("hands over unsent edits before it removes them, and otherwise keeps them", async () => {
    await db.replace(["deleted", "edited", "sent"], RED);
    await db.replace(["kept"], BLUE);
    await db.replace(["outlives"], { channels: "user:ann" });
    await pullAs(["red", "blue"]);
    await edit("sent", { n: 1 });
    await push();
    for (const id of ["edited", "kept", "outlives"]) await edit(id, file("draft"));
    await edit("deleted", { _deleted: true });
    await db.remove(["outlives"]);
    const unsent = {};
    await pullAs(["blue"], { onUnsentEdit: (doc) => Object.assign(unsent, { [doc._id]: doc }) });
    expect(unsent).toEqual({ deleted: expect.objectContaining({ _deleted: true }), edited: expect.anything() });
    expect(unsent.edited).toMatchObject(file("draft"));
    await pullAs([]);
    expect(await ids()).toEqual(["kept", "outlives"]);
    await pullAs(["red", "blue"]);
    await push();
    expect(await contentsOf(device)).toEqual(await contentsOf(db));
    expect(await contentsOf(db)).toMatchObject({ deleted: RED, kept: { _attachments: {} }, outlives: {} });
    expect(await onServer("edited")).not.toHaveProperty("_attachments");
  });

  test("is exact after a crash at any write, even if the user's teams change back meanwhile", async () => {
    await db.replace(["red"], RED);
    await db.replace(["blue"], BLUE);
    for (let writes = 0, hasCrashed = true; hasCrashed; writes++) {
      await pullAs(["red"], { onUnsentEdit: expect.unreachable });
      expect(await contentsOf(device)).toEqual({ red: RED });
      let left = writes;
      const bulkDocs = (...args) => (left-- > 0 ? device.bulkDocs(...args) : Promise.reject(new Error("Crash")));
      await pullAs(["blue"], { into: { get: device.get, bulkDocs } }).catch((error) =>
        expect(error.message).toBe("Crash"),
      );
      hasCrashed = left < 0;
    }
    expect(await contentsOf(device)).toEqual({ blue: BLUE });
  });

  test("fetches a document later if its user was out of the team for just that moment", async () => {
    await db.replace(["a"], RED);
    const whileAway = async (url, init) => {
      if (!url.includes("_bulk_get")) return fetch(url, init);
      await join();
      return fetch(url, init).finally(() => join("red"));
    };
    await pull({ fetch: whileAway });
    expect(await ids()).toEqual([]);
    await pull();
    expect(await ids()).toEqual(["a"]);
  });

  test("starts again after a trim or a rollback, and removes only the server's documents that are not given", async () => {
    await db.replace(["kept", ...makeIds("trimmed", 110)], RED);
    await db.replace(["lost"], BLUE);
    await pullAs(["red", "blue"]);
    await device.put({ _id: "new", ...RED });
    await db.remove(makeIds("trimmed", 110));
    await db.trim();
    await pull();
    expect(await ids()).toEqual(["kept", "lost", "new"]);
    for (const { id } of (await http.read(`${db.path}/_local_docs`)).rows)
      await http.delete(`${db.path}/${encodeURIComponent(id)}`);
    await pullAs(["red"]);
    expect(await ids()).toEqual(["kept", "new"]);
  });

  test("follows until its signal, and downloads an attachment only once", async () => {
    await db.write([{ _id: "a", ...RED, ...file("once") }]);
    const stop = new AbortController();
    onTestFinished(() => stop.abort());
    const urls = [];
    const counting = (url, init) => urls.push(url) && fetch(url, init);
    const pulling = pull({ follow: true, signal: stop.signal, fetch: counting });
    await expect.poll(ids).toEqual(["a"]);
    await db.write([{ ...(await onServer("a")), n: 2 }]);
    await expect.poll(() => device.get("a")).toMatchObject({ n: 2 });
    expect([await fileOn("a"), urls.filter((url) => url.includes("attachments=true")).length]).toEqual(["once", 1]);
    await join();
    await expect.poll(ids).toEqual([]);
    stop.abort();
    await pulling;
  });
});

test("the client's feed backfills and revokes", async () => {
  await db.replace(["red"], RED);
  await db.replace(["blue"], BLUE);
  const read = async (options) => {
    const rows = [];
    const source = new Shardfeed(urlOf({ http, path: "" })).database(db.path.slice(1));
    for await (const row of source.changes({ follow: false, ...options })) rows.push(row);
    return rows;
  };
  const [{ seq: since }] = await read({ channels: ["role:red"], backfill: true });
  const rows = await read({ since, channels: ["role:blue"], revocations: true });
  expect(Object.fromEntries(rows.map(({ id, revoked }) => [id, !!revoked]))).toEqual({ red: true, blue: false });
});
