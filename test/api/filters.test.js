// Filters of the feed, scripts, and `validate_doc_update`, on real processes.
import { beforeAll, describe, expect, test } from "vitest";
import { until } from "../support/cluster.js";
import { idsOf, makeIds } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { ask, design, page, SCRIPT, SELECTOR, seededDatabase } from "./filtering.js";

let cluster;
let http;

beforeAll(async () => {
  cluster = await sharedCluster();
  http = cluster.http;
});

const database = (docs, q) => seededDatabase(http, docs, q);

describe("every kind of filter", () => {
  const ids = makeIds("doc", 9000);
  const kept = ids.filter((_, index) => index % 400 === 0);
  const designs = ["_design/app", ...makeIds("_design/more", 7)];
  const KINDS = [
    ["_doc_ids", { filter: "_doc_ids" }, { doc_ids: [...kept, kept[0], "missing", "_local/x"] }, kept],
    ["_design", { filter: "_design" }, {}, designs],
    ["_selector", SELECTOR, { selector: { keep: true } }, kept],
    ["$regex", SELECTOR, { selector: { word: { $regex: "(?i)^YES" } } }, kept],
    ["a script", SCRIPT, {}, kept],
  ];
  let db;

  beforeAll(async () => {
    const docs = ids.map((_id) => ({ _id, keep: kept.includes(_id), word: kept.includes(_id) ? "yes" : "no" }));
    db = await database([design("function (doc) { return doc.keep; }"), ...docs, ...designs.slice(1)]);
    const { rows } = (await http.post(`${db.path}/_all_docs?include_docs=true`, { keys: kept.slice(0, 6) })).body;
    await db.write(rows.map(({ doc }, index) => ({ ...doc, _deleted: index % 2 === 0 })));
  });

  test.each(KINDS)("%s with a small limit loses no row, and fills each page", async (_, query, body, expected) => {
    const seen = [];
    let last = { last_seq: 0 };
    do {
      last = await page(db, { ...query, limit: 3, since: last.last_seq }, body);
      expect(last.results).toHaveLength(Math.min(3, expected.length - seen.length));
      seen.push(...last.results);
    } while (last.results.length === 3);
    expect(idsOf(seen)).toEqual(expected);
    expect(last.pending).toBe(0);
    expect((await db.changes({ since: last.last_seq })).results).toEqual([]);
  });

  test.each(KINDS)("%s resumes from a row's token, and descends", async (_, query, body, expected) => {
    const { results } = await page(db, query, body);
    for (const index of [0, 4, results.length - 1]) {
      const rest = await page(db, { ...query, since: results[index].seq }, body);
      expect(idsOf(rest.results)).toEqual(idsOf(results.slice(index + 1)));
    }
    expect(idsOf((await page(db, { ...query, descending: true }, body)).results)).toEqual(expected);
    expect((await page(db, { ...query, descending: true, limit: 2 }, body)).results).toHaveLength(2);
  });

  test("more ids than a batch holds come in the order of the plain feed, either way", async () => {
    const one = await database(ids.slice(0, 5000), 1);
    const wanted = new Set(ids.slice(0, 5000).filter((_, index) => index % 2));
    for (const descending of [false, true]) {
      const plain = await one.changes({ descending });
      const filtered = await page(one, { filter: "_doc_ids", descending }, { doc_ids: [...wanted] });
      expect(filtered.results.map(({ id }) => id)).toEqual(
        plain.results.map(({ id }) => id).filter((id) => wanted.has(id)),
      );
    }
  });

  test("a huge $in is answered", async () => {
    const { results } = await page(db, SELECTOR, { selector: { _id: { $in: [...makeIds("no", 60_000), ...kept] } } });
    expect(idsOf(results)).toEqual(kept);
  });
});

test("with style=all_docs each leaf is judged, and the winner shows its conflicts", async () => {
  const db = await database([design("function (doc) { return doc.side === 'a'; }")]);
  const docs = ["a", "b"].map((side) => ({ _id: "doc", _rev: `1-${side}`, side }));
  await http.post(`${db.path}/_bulk_docs`, { docs, new_edits: false });
  for (const [query, body] of [[SCRIPT], [SELECTOR, { selector: { side: "a" } }]]) {
    expect((await page(db, query, body)).results).toEqual([]);
    expect((await page(db, { ...query, style: "all_docs" }, body)).results).toMatchObject([
      { changes: [{ rev: "1-a" }] },
    ]);
  }
  expect(idsOf((await page(db, SELECTOR, { selector: { _conflicts: { $exists: true } } })).results)).toEqual(["doc"]);
});

describe("a script", () => {
  test("sees the request without credentials, and its modules", async () => {
    const source = `// helpers first
      function show(value) { return toJSON(value); }
      function (doc, req) { log("seen"); throw show([require("lib/a").value, isArray(req.userCtx.roles), req]); };`;
    const lib = { a: "exports.value = require('./b') + 1", b: "module.exports = 41" };
    const db = await database([design(source, { lib })], 1);
    const headers = { "X-Team": "red", Cookie: `a=b; AuthSession=hush; JSESSIONID=hush; x=${"hush".repeat(20)}` };
    const { status, body } = await http.request("GET", `${db.path}/_changes`, { query: { ...SCRIPT, n: 1 }, headers });
    expect([status, body.error]).toEqual([400, "script_error"]);
    const [value, isArray, req] = JSON.parse(/threw (.*), on the document '_design\/app'/.exec(body.reason)[1]);
    expect([value, isArray]).toEqual([42, true]);
    expect(req).toMatchObject({ query: { n: "1" }, userCtx: { name: "admin" }, headers: { "X-Team": "red" } });
    expect(Object.keys(req.headers).join()).not.toMatch(/authorization|cookie/i);
    expect(req.cookie).toEqual({ a: "b" });
    expect(body.reason).not.toContain("hush");
    await until(() => cluster.output().includes('"text":"seen"'));
  });

  test("that has no use for `ranges` leaves the option to the feed", async () => {
    const source = "function (doc, req) { return !doc.ranges && req.query.want; }";
    const db = await database([design(source), ...makeIds("d", 20)]);
    const slice = idsOf((await db.changes({ ranges: "0,1" })).results);
    expect(slice.length).toBeLessThan(21);
    expect(idsOf((await page(db, { ...SCRIPT, want: 1, ranges: "0,1" })).results)).toEqual(slice);
    expect((await ask(db, { ...SCRIPT, want: 1, ranges: "9" })).status).toBe(400);
  });

  test("has no way out, and no state in common with the same script of another database", async () => {
    const source = `function (doc, req) {
      if (req.query.mark) Object.prototype.mark = true;
      return ({}).mark || doc.constructor.constructor("return typeof process + typeof fetch")() !== "undefinedundefined";
    }`;
    const [first, second] = [
      await database([design(source), ...makeIds("d", 20)]),
      await database([design(source), ...makeIds("d", 20)]),
    ];
    expect((await page(first, { ...SCRIPT, mark: 1 })).results).toHaveLength(21);
    expect((await page(second, SCRIPT)).results).toEqual([]);
  });

  test.each([
    ["hoards memory", "var all = []; for (;;) all.push(new ArrayBuffer(1 << 20));", /bytes of memory/],
    ["recurses", "(function again() { again(); })();", /stack overflow/],
    ["spoils its own report", "Object.prototype.toJSON = function () { return 1; };", /could not report/],
  ])("that %s fails the request", async (_, statements, reason) => {
    const db = await database([design(`function () { ${statements} }`)], 1);
    expect(await ask(db, SCRIPT)).toMatchObject({ status: 400, body: { reason: expect.stringMatching(reason) } });
  });

  test("that does not compile is refused, unless it is replicated", async () => {
    const db = await database(["doc"]);
    const broken = [{ filters: { f: "function ( {" } }, { filters: { f: "42" } }, { validate_doc_update: {} }];
    for (const doc of [...broken, { language: "erlang", validate_doc_update: "fun() -> 1 end." }]) {
      expect(await http.put(`${db.path}/_design/app`, doc)).toMatchObject({
        status: 400,
        body: { error: "compilation_error" },
      });
    }
    expect((await http.put(`${db.path}/_design/app`, { ...broken[0], _rev: "1-a" }, { new_edits: false })).status).toBe(
      201,
    );
    expect(await ask(db, SCRIPT)).toMatchObject({ status: 400, body: { error: "compilation_error" } });
    expect((await ask(db, { filter: "_view", view: "app/v" })).status).toBe(501);
  });
});

describe("validate_doc_update", () => {
  const validator = (statements, name = "rules") => ({
    _id: `_design/${name}`,
    validate_doc_update: `function (newDoc, oldDoc, userCtx, secObj) { ${statements} }`,
  });

  test("is given both revisions, the user and the security object", async () => {
    const db = await database([validator("if (newDoc.show) throw { forbidden: [newDoc, oldDoc, userCtx, secObj] };")]);
    const security = { members: { names: ["ann"] }, extra: 1 };
    await http.put(`${db.path}/_security`, security);
    const shown = async (...args) => JSON.parse((await http.put(`${db.path}/doc`, ...args)).body.reason);
    const user = { db: db.path.slice(1), name: "admin", roles: ["_admin"] };
    expect(await shown({ show: 1 })).toEqual([{ _id: "doc", show: 1 }, null, user, security]);

    const [{ rev }] = await db.write([{ _id: "doc", n: 1 }]);
    expect((await shown({ _rev: rev, show: 1 })).slice(0, 2)).toMatchObject([{ _rev: rev }, { _rev: rev, n: 1 }]);
    await db.write([{ _id: "doc", _rev: rev, n: 2 }]);
    const fork = { _revisions: { start: 2, ids: ["fork", rev.slice(2)] }, show: 1 };
    expect((await shown(fork, { new_edits: false })).slice(0, 2)).toMatchObject([{ _rev: "2-fork" }, { n: 1 }]);
    expect((await http.put(`${db.path}/doc`, { _rev: rev, show: 1 })).status).toBe(409);
  });

  test("stops every kind of write but those of design and local documents, until it is deleted", async () => {
    const db = await database(["doc"]);
    const { _rev: rev } = await http.read(`${db.path}/doc`);
    const rules = { ...validator("throw { forbidden: 'closed' };"), _rev: "1-a" };
    await http.post(`${db.path}/_bulk_docs`, { docs: [rules], new_edits: false });
    await cluster.restart("coordinator");

    const answers = [
      await http.put(`${db.path}/new`, {}),
      await http.post(db.path, {}),
      await http.put(`${db.path}/new`, { _rev: "1-a" }, { new_edits: false }),
      await http.delete(`${db.path}/doc`, { rev }),
      await http.put(`${db.path}/doc/file`, "bytes", { rev }),
      await http.request("COPY", `${db.path}/doc`, { headers: { destination: "copy" } }),
    ];
    for (const answer of answers) expect(answer).toMatchObject({ status: 403, body: { reason: "closed" } });
    await db.write(["_local/mark", "_design/other"]);
    expect(idsOf((await db.changes()).results)).toEqual(["_design/other", "_design/rules", "doc"]);

    await http.delete(`${db.path}/_design/rules`, { rev: "1-a" });
    await db.write(["new"]);
  });

  test.each([true, false])(
    "of every design document judges each row of _bulk_docs, new_edits=%s",
    async (new_edits) => {
      const db = await database([
        validator("if (newDoc.n % 4 === 1) throw { forbidden: 'one' };", "a"),
        validator("if (newDoc.n % 4 === 2) throw { unauthorized: 'two' }; if (newDoc.n % 4 === 3) null.x;", "b"),
      ]);
      const docs = makeIds("d", 500).map((_id, n) => ({ _id, n, _rev: new_edits ? undefined : "1-a" }));
      const { body } = await http.post(`${db.path}/_bulk_docs`, { docs, new_edits });
      const errors = [undefined, "forbidden", "unauthorized", "script_error"];
      expect(body.filter((row) => row.error).map(({ id, error }) => [id, error])).toEqual(
        docs.filter(({ n }) => n % 4).map(({ _id, n }) => [_id, errors[n % 4]]),
      );
      expect((await http.read(db.path)).doc_count).toBe(2 + 125);
    },
  );
});
