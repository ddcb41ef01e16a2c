// What a member reads and writes in a database with `channel_access`. channel-backfill.test.js has the feeds' tokens.
import { beforeAll, describe, expect, test } from "vitest";
import { idsOf } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { CHANNEL_SECURITY, createTeamDatabase, setRoles } from "../support/teams.js";

const MISSING = { status: 404, body: { error: "not_found", reason: "missing" } };
const FORBIDDEN = { status: 403, body: { error: "forbidden" } };
const SECRET = { secret: "hush", _attachments: { "a.txt": { content_type: "text/plain", data: btoa("hush") } } };

let db;
let ann;
let bob;
beforeAll(async () => {
  db = await createTeamDatabase((await sharedCluster()).http, "teams");
  [ann, bob] = [await setRoles(db, "ann", ["red"]), await setRoles(db, "bob", ["red", "blue"])];
});

const get = ({ http, path }, rest, query) => http.get(`${path}/${rest}`, query);
const put = ({ http, path }, rest, body, query) => http.put(`${path}/${rest}`, body, query);
const post = ({ http, path }, rest, body, query) => http.post(`${path}/${rest}`, body, query);
const replicate = async (as, docs) => (await post(as, "_bulk_docs", { docs, new_edits: false })).body;
const revisions = (...ids) => ({ _rev: `${ids.length}-${ids[0]}`, _revisions: { start: ids.length, ids } });

describe("reads", () => {
  test("a document in none of a member's channels is missing on every route", async () => {
    const [{ rev }] = await db.write([{ _id: "private", channels: ["user:bob"], ...SECRET }]);
    expect((await get(bob, "private")).body.secret).toBe("hush");
    for (const query of [{}, { rev }, { rev, latest: true }, { open_revs: "all" }, { deleted: true }])
      expect(await get(ann, "private", query)).toMatchObject(MISSING);
    expect(await get(ann, "private/a.txt")).toMatchObject(MISSING);
    expect(await ann.http.request("COPY", "/teams/private", { headers: { destination: "x" } })).toMatchObject(MISSING);
    const bulk = await post(ann, "_bulk_get", { docs: [{ id: "private" }, { id: "private", rev }] });
    expect(bulk.body.results.map(({ docs }) => docs[0].error?.reason)).toEqual(["missing", "missing"]);
    expect((await post(ann, "_revs_diff", { private: [rev] })).body).toEqual({ private: { missing: [rev] } });
    expect((await post(ann, "_all_docs", { keys: ["private"] })).body.rows).toEqual([
      { key: "private", error: "not_found" },
    ]);
    expect((await post(ann, "_changes", { doc_ids: ["private"] }, { filter: "_doc_ids" })).body.results).toEqual([]);
    expect((await ann.changes({ channels: "user:bob" })).results).toEqual([]);
    expect(await get(ann, "_channels/user:bob")).toMatchObject(FORBIDDEN);
    expect(await get(ann, "_consumers")).toMatchObject(FORBIDDEN);
  });

  test("a conflicting or replaced revision in another channel is a stub, also to a filter", async () => {
    await replicate(db, [
      { _id: "mixed", ...revisions("a"), channels: "user:bob", ...SECRET },
      { _id: "mixed", ...revisions("z", "a"), channels: "role:red" },
      { _id: "mixed", ...revisions("b", "a"), channels: "user:bob", ...SECRET },
    ]);
    for (const rev of ["1-a", "2-b"]) {
      expect((await get(ann, "mixed", { rev })).body).toEqual({ _id: "mixed", _rev: rev, _removed: true });
      expect((await get(bob, "mixed", { rev })).body.secret).toBe("hush");
    }
    const probe = async (as) =>
      idsOf(
        (
          await post(
            as,
            "_changes",
            { selector: { _id: "mixed", secret: "hush" } },
            { filter: "_selector", style: "all_docs" },
          )
        ).body.results,
      );
    expect([await probe(ann), await probe(bob)]).toEqual([[], ["mixed"]]);
    const stolen = { channels: "role:red", _attachments: { "a.txt": { stub: true } } };
    expect((await put(ann, "mixed", stolen, { rev: "2-b" })).body.error).toBe("missing_stub");
    expect(await put(ann, "mixed/b.txt", "x", { rev: "2-b" })).toMatchObject(FORBIDDEN);
  });

  test("a document that has left is one row, whose revision is a stub, and nothing later shows", async () => {
    await db.write([
      { _id: "leaver", channels: ["role:red", "user:ann"] },
      { _id: "doomed", channels: "role:red" },
    ]);
    const { last_seq: since } = await ann.changes();
    await db.replace(["leaver"], { channels: "role:red" });
    const [{ rev }] = await db.replace(["leaver"], { channels: "user:bob", ...SECRET });
    const [{ rev: later }] = await db.replace(["leaver"], { channels: "user:bob", ...SECRET });
    const [{ rev: tombstone }] = await db.replace(["doomed"], { _deleted: true, secret: "hush" });
    const rows = (await ann.changes({ since })).results
      .map(({ seq, ...row }) => row)
      .sort((a, b) => (a.id < b.id ? -1 : 1));
    expect(rows).toEqual([
      { id: "doomed", changes: [{ rev: tombstone }], deleted: true, removed: ["role:red"] },
      { id: "leaver", changes: [{ rev }], removed: ["role:red"] },
    ]);
    const stub = (await get(ann, "leaver", { rev, latest: true, revs: true })).body;
    expect(stub).toEqual({
      _id: "leaver",
      _rev: rev,
      _removed: true,
      _revisions: { start: 3, ids: expect.any(Array) },
    });
    expect(stub._revisions.ids).toHaveLength(3);
    expect((await get(ann, "doomed", { rev: tombstone })).body).toEqual({
      _id: "doomed",
      _rev: tombstone,
      _deleted: true,
    });
    expect(await get(ann, "leaver")).toMatchObject(MISSING);
    expect(await get(ann, "leaver", { rev: later })).toMatchObject(MISSING);
  });

  test("a listing has the member's documents and the design documents, in order and counted", async () => {
    const own = await createTeamDatabase(db.http, "listed");
    const docs = Array.from({ length: 30 }, (_, n) => ({
      _id: `d${n + 10}`,
      channels: ["role:red", "role:blue", "!"][n % 3],
    }));
    await own.write([...docs, "_design/app"]);
    const wanted = ["_design/app", ...docs.filter(({ channels }) => channels !== "role:blue").map(({ _id }) => _id)];
    const list = async (query) => (await ann.http.get("/listed/_all_docs", query)).body;
    const ids = async (query) => (await list(query)).rows.map(({ id }) => id);
    expect(await ids()).toEqual(wanted);
    expect(await ids({ descending: true, limit: 3, skip: 2 })).toEqual(wanted.toReversed().slice(2, 5));
    expect(await ids({ startkey: '"d12"', endkey: '"d18"', inclusive_end: false })).toEqual([
      "d12",
      "d13",
      "d15",
      "d16",
    ]);
    expect(await list({ startkey: '"d12"', limit: 1, include_docs: true })).toMatchObject({
      total_rows: wanted.length,
      offset: 2,
      rows: [{ doc: { _id: "d12", channels: "!" } }],
    });
    expect(idsOf((await ann.http.read("/listed/_design_docs")).rows)).toEqual(["_design/app"]);
  });

  test("each member has their own _local documents", async () => {
    await put(ann, "_local/mark", { at: "ann" });
    expect(await get(bob, "_local/mark")).toMatchObject(MISSING);
    await put(bob, "_local/mark", { at: "bob" });
    expect((await get(ann, "_local/mark")).body).toMatchObject({ _id: "_local/mark", at: "ann" });
    expect((await get(ann, "_local_docs", { include_docs: true })).body.rows).toMatchObject([
      { id: "_local/mark", doc: { _id: "_local/mark", at: "ann" } },
    ]);
  });
});

describe("writes", () => {
  test("a member writes what they can read, into their own channels or those that it has", async () => {
    const [shared, everyones, hidden] = await db.write([
      { _id: "shared", channels: ["role:red", "role:blue"] },
      { _id: "everyones", channels: "!" },
      { _id: "hidden", channels: "role:blue" },
    ]);
    expect((await put(ann, "shared", { channels: ["role:blue", "user:ann"] }, { rev: shared.rev })).status).toBe(201);
    expect((await put(ann, "new", { channels: "role:red" })).status).toBe(201);
    for (const channels of ["role:blue", "!", "user:bob"])
      expect(await put(ann, "other", { channels })).toMatchObject(FORBIDDEN);
    expect(await put(ann, "everyones", { channels: "!" }, { rev: everyones.rev })).toMatchObject(FORBIDDEN);
    for (const query of [{}, { rev: hidden.rev }])
      expect(await put(ann, "hidden", { channels: "user:ann" }, query)).toMatchObject(FORBIDDEN);
    expect(await replicate(ann, [{ _id: "hidden", _rev: "9-z", channels: "user:ann" }])).toMatchObject([
      { error: "forbidden" },
    ]);
  });

  test("a deleted document can be created again by those who saw it go", async () => {
    await db.write([{ _id: "again", channels: "role:blue" }]);
    await db.remove(["again"]);
    expect(await put(ann, "again", { channels: "user:ann" })).toMatchObject(FORBIDDEN);
    expect((await put(bob, "again", { channels: "user:bob" })).status).toBe(201);
  });

  test("of two members who replicate one new id at once, one is refused", async () => {
    const ids = Array.from({ length: 20 }, (_, n) => `race${n}`);
    const docsOf = (name) => ids.map((_id) => ({ _id, _rev: `1-${name}`, channels: `user:${name}` }));
    const refused = await Promise.all([replicate(ann, docsOf("ann")), replicate(bob, docsOf("bob"))]);
    expect(idsOf(refused.flat())).toEqual(ids.toSorted());
  });

  test("a validator narrows that, and cannot quote what the writer may not read", async () => {
    const own = await createTeamDatabase(db.http, "validated");
    await replicate(own, [
      { _id: "a", _rev: "1-z", channels: "role:red", note: "open" },
      { _id: "a", _rev: "1-b", channels: "user:bob", secret: "hush" },
      { _id: "b", _rev: "1-b", channels: "user:bob", secret: "hush" },
    ]);
    await own.write([
      { _id: "_design/v", validate_doc_update: "function (doc, old) { throw { forbidden: JSON.stringify(old) } }" },
    ]);
    const reason = async (id, rev) =>
      (await ann.http.put(`/validated/${id}`, { channels: "role:red" }, { rev })).body.reason;
    expect(await reason("a", "1-z")).toContain("open");
    expect(await reason("a", "1-b")).toContain("withheld");
    expect(await reason("b", "1-b")).toBe("You may not write this document.");
  });
});

test("a database's admin sees all, and `channel_access` must be true or false", async () => {
  await db.write([{ _id: "nobodys" }]);
  expect((await get(await setRoles(db, "cat", ["boss"]), "nobodys")).status).toBe(200);
  expect((await put(db, "_security", { ...CHANNEL_SECURITY, channel_access: "yes" })).status).toBe(400);
});
