// `dump`, and `load` on the files of other tools, as real processes.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { useDir, useProcess } from "../support/fixtures.js";
import { shardfeed } from "../support/processes.js";
import { sharedCluster } from "../support/shared-cluster.js";

let http;
let env;
beforeAll(async () => {
  const cluster = await sharedCluster();
  http = cluster.http;
  env = { SHARDFEED_URL: cluster.url.replace("//", "//admin:secret@") };
});

const run = (...args) => useProcess(shardfeed(args, { env })).ended();
const exists = async (db) => (await http.get(`/${db}`)).status === 200;
const revision = (_id, ids, more) =>
  JSON.stringify({ _id, _rev: `${ids.length}-${ids[0]}`, _revisions: { start: ids.length, ids }, ...more });
const A = revision("a", ["y", "x"]);
const B = revision("b", ["z"]);

function useFile(content) {
  const file = join(useDir(), "file");
  writeFileSync(file, content);
  return file;
}

async function revsOf(db) {
  const { rows } = await http.read(`/${db}/_all_docs`);
  return rows.map(({ id, value }) => `${id} ${value.rev}`);
}

test("a dump loads back whole, past its own validator, and a cut one is no success", async () => {
  const docs = [
    revision("a", ["y", "x"]).replace(/}$/, ',"n":12345678901234567890,"f":1.10,"s":"\\u00e9😀"}'),
    revision("a", ["w", "x"], { _attachments: { "a/b": { content_type: "text/plain", data: "aGk=" } } }),
    revision("gone", ["d", "c"], { _deleted: true, why: 1 }),
    revision("_design/v", ["v"], { validate_doc_update: "function () { throw { forbidden: 'no' }; }" }),
  ];
  await http.put("/original");
  await http.post("/original/_bulk_docs", `{"new_edits":false,"docs":[${docs}]}`);
  const file = join(useDir(), "dump.gz");
  const [{ stdout }, written] = await Promise.all([run("dump", "original"), run("dump", "original", file, "--json")]);
  expect(JSON.parse(written.stdout)).toEqual({ db: "original", revisions: 4, failed: 0 });
  expect(stdout).toContain('"n":12345678901234567890,"f":1.10,"s":"\\u00e9😀"');

  await http.put("/copy");
  await http.post("/copy/_bulk_docs", `{"new_edits":false,"docs":[${docs[3]}]}`);
  const lines = stdout.trimEnd().split("\n");
  const [whole, cut, holed] = await Promise.all([
    run("load", "copy", file),
    run("load", "cut", useFile(lines.slice(0, -1).join("\n"))),
    run("load", "holed", useFile(lines.toSpliced(2, 1).join("\n"))),
  ]);
  expect(whole).toMatchObject({ code: 0, stderr: "" });
  expect(cut).toMatchObject({ code: 4, stderr: expect.stringContaining("cut short") });
  expect(holed).toMatchObject({ code: 4, stderr: expect.stringContaining("4 revisions, but holds 3") });
  const again = (await run("dump", "copy")).stdout.trimEnd().split("\n");
  expect(again.slice(1).sort()).toEqual(lines.slice(1).sort());
});

test("a dump that fails leaves the earlier file", async () => {
  const file = useFile("earlier");
  expect((await run("dump", "absent", file)).code).toBe(1);
  expect(readFileSync(file, "utf8")).toBe("earlier");
  expect(readdirSync(join(file, ".."))).toEqual(["file"]);
});

const COUCHBACKUP = '{"name":"@cloudant/couchbackup","version":"2.11.0","mode":"full","attachments":false}';
const POUCHDB = '{"version":"1.2.6","db_type":"http","start_time":"2026-01-01","db_info":{"doc_count":2}}';
test.each([
  ["couchbackup", 0, `\ufeff${COUCHBACKUP}\r\n[${A},${B}]\r\n`],
  ["couchbackup-resumed", 0, `${COUCHBACKUP}\n[${A},{"_id":"b{"marker":"@cloudant/couchbackup:resume"}\n[${A},${B}]\n`],
  ["couchbackup-commented", 4, `# Monday\n${COUCHBACKUP}\n[${A},${B}]\n`],
  ["couchbackup-old-cut", 4, `[${A},{"_id":"c","x":[\n[${B}]\n`],
  ["pouchdb", 0, `${POUCHDB}\n{"docs":[${A}]}\n{"seq":1}\n{"docs":[${B}]}\n{"seq":"2-x"}\n`],
  ["pouchdb-cut", 4, `${POUCHDB}\n{"docs":[${A},{"_id":"c\n{"seq":1}\n{"docs":[${B}]}\n`],
  ["bulk-get", 4, `{"results":[{"id":"a","docs":[{"error":{}},{"ok":${A}}]},{"id":"b","docs":[{"ok":${B}}]}]}`],
])("load keeps the revisions of %s", async (db, code, content) => {
  expect((await run("load", db, useFile(content))).code).toBe(code);
  expect(await revsOf(db)).toEqual(["a 2-y", "b 1-z"]);
});

test("the last row of a document in a feed counts, across batches", async () => {
  const row = (id, doc) => JSON.stringify({ seq: 1, id, changes: [{ rev: "1-x" }], doc: { _id: id, ...doc } });
  const filler = Array.from({ length: 2000 }, (_, n) => row("filler", { n }));
  const rows = [row("a", { v: 1 }), row("b"), ...filler, row("a", { v: 2 }), row("b", { _deleted: true })];
  const results = await Promise.all([
    run("load", "lines", useFile(`${rows.join("\n")}\n{"last_seq":9,"pending":0}\n`)),
    run("load", "page", useFile(`{"results":[\n${rows.join(",\n")}\n],\n"last_seq":9,"pending":0}\n`)),
  ]);
  expect(results.map(({ code }) => code)).toEqual([0, 0]);
  for (const db of ["lines", "page"]) {
    const { rows: stored } = await http.read(`/${db}/_all_docs`, { include_docs: true });
    expect(stored.map(({ doc }) => doc)).toMatchObject([{ v: 2 }, { n: 1999 }]);
  }
});

test.each([
  ["CSV", "id,name\n1,Ann\n"],
  ["$oid", '{"_id":{"$oid":"65"}}\n'],
  ["SQLite", "SQLite format 3\0"],
  ["shardfeed restore", undefined],
  ["lacks the attachment's data", '{"_id":"a","_attachments":{"f":{"stub":true}}}'],
])("load says %s, and leaves no database", async (cause, content) => {
  const result = await run("load", "nothing", content === undefined ? useDir() : useFile(content));
  expect(result.stderr).toContain(cause);
  expect(result.code).not.toBe(0);
  expect(await exists("nothing")).toBe(false);
});

test("an empty database that was there before a failed load stays", async () => {
  await http.put("/before");
  expect((await run("load", "before", useFile('{"_attachments":{"f":{"stub":true}}}'))).code).toBe(4);
  expect(await exists("before")).toBe(true);
});
