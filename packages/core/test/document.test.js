import { LIMITS, parseBulkDocs, parseDocument, parseRev, toEdit } from "@shardfeed/core";
import { expect, test } from "vitest";

const failure = (code, reason = "") => expect.objectContaining({ code, message: expect.stringContaining(reason) });
function bulk(body) {
  const steps = parseBulkDocs(JSON.stringify(body), () => "made");
  for (;;) {
    const { done, value } = steps.next();
    if (done) return value;
  }
}

test("reserved members are taken out, and the rest is kept as written", () => {
  const text =
    '{ "z": 9007199254740993, "_id": "a", "2": {"_x": 1}, "_rev": "1-a", "_deleted": true, "_conflicts": [] }';
  const body = '{"z":9007199254740993,"2":{"_x":1}}';
  expect(parseDocument(text)).toEqual({ id: "a", rev: "1-a", ancestors: [], deleted: true, body, attachments: [] });
});

test("an escaped name is the same name, and the last of two counts", () => {
  expect(parseDocument('{"_id":"a","\\u005fid":"b","_deleted":true,"_d\\u0065leted":false}')).toMatchObject({
    id: "b",
    deleted: false,
    body: "{}",
  });
});

test("names that JavaScript treats specially are data", () => {
  const text = '{"constructor":1,"toJSON":2,"a":{"__proto__":{"b":3}}}';
  expect(parseDocument(text).body).toBe(text);
});

test.each([
  ["[]", "bad_request"],
  ['{"_mine":1}', "doc_validation"],
  ['{"\\u005fmine":1}', "doc_validation"],
  ['{"__proto__":1}', "doc_validation"],
  ['{"_deleted":"yes"}', "doc_validation"],
  ['{"_attachments":[]}', "doc_validation"],
  ['{"_attachments":{"a":7}}', "bad_request"],
  ['{"_attachments":{"a":{}}}', "bad_request"],
  ['{"_attachments":{"a":{"data":"QQ==QQ=="}}}', "bad_request"],
  ['{"_attachments":{"a":{"data":"","revpos":-1}}}', "bad_request"],
  ['{"_attachments":{"a":{"data":"","content_type":7}}}', "bad_request"],
  ['{"_attachments":{"a":{"follows":true}}}', "bad_request"],
  ['{"_id":7}', "illegal_docid"],
  ['{"_id":""}', "illegal_docid"],
  ['{"_id":"_mine"}', "illegal_docid"],
  ['{"_id":"_design/"}', "illegal_docid"],
  ['{"_id":"\\ud800"}', "illegal_docid"],
  ['{"_rev":null}', "bad_request"],
  ['{"_rev":"-1-a"}', "bad_request"],
  ['{"_rev":"1-\\ud800"}', "bad_request"],
  ['{"_rev":"9007199254740992-a"}', "bad_request"],
  ['{"_revisions":{"start":1.5,"ids":["a"]}}', "doc_validation"],
  ['{"_revisions":{"start":1,"ids":[]}}', "doc_validation"],
  ['{"_revisions":{"start":1,"ids":[1]}}', "doc_validation"],
])("%s is refused as %s", (text, code) => {
  expect(() => parseDocument(text)).toThrow(failure(code));
});

test("ids and bodies are limited in bytes", () => {
  const withId = (bytes) => JSON.stringify({ _id: "é".repeat(bytes / 2) });
  expect(parseDocument(withId(LIMITS.idBytesMax)).id).toHaveLength(LIMITS.idBytesMax / 2);
  expect(() => parseDocument(withId(LIMITS.idBytesMax + 2))).toThrow(failure("illegal_docid"));
  const withBody = (bytes) => `{"a":"${"é".repeat((bytes - 8) / 2)}"}`;
  expect(Buffer.byteLength(parseDocument(withBody(LIMITS.documentBytesMax)).body)).toBe(LIMITS.documentBytesMax);
  expect(() => parseDocument(withBody(LIMITS.documentBytesMax + 2))).toThrow(failure("document_too_large"));
});

test("a revision has one spelling", () => {
  expect(parseRev(`007-${"AB".repeat(16)}`)).toBe(`7-${"ab".repeat(16)}`);
  expect(parseRev("1-Not-Hex")).toBe("1-Not-Hex");
});

test("_revisions overrules _rev, and gives ancestors only to a replicated edit", () => {
  const draft = parseDocument('{"_revisions":{"ids":["c","b"],"start":3},"_rev":"1-x"}');
  expect(toEdit("a", draft, false)).toMatchObject({ rev: "3-c", ancestors: ["b"] });
  expect(toEdit("a", draft, true)).toMatchObject({ rev: "3-c", ancestors: [] });
});

test("a replicated revision leaves room for later edits", () => {
  const edit = (generation, newEdits) => toEdit("a", parseDocument(`{"_rev":"${generation}-a"}`), newEdits);
  expect(() => edit(LIMITS.generationMax + 1, false)).toThrow("generation");
  expect(edit(LIMITS.generationMax + 1, true).rev).toBe(`${LIMITS.generationMax + 1}-a`);
});

test("a bulk write names its new documents, and finds new_edits after them", () => {
  expect(bulk({ docs: [{ _id: "a" }, { n: 1 }], other: [1] })).toMatchObject({
    newEdits: true,
    edits: [{ id: "a" }, { id: "made", body: '{"n":1}' }],
  });
  expect(bulk({ docs: [{ _id: "a", _rev: "2-b" }, { _id: "_local/c" }], new_edits: false }).newEdits).toBe(false);
});

test("a bulk write says which document it refuses", () => {
  expect(() => bulk({ docs: [{}, { _id: "_mine" }] })).toThrow(failure("illegal_docid", "docs[1]"));
  expect(() => bulk({ docs: [{}], new_edits: false })).toThrow(failure("bad_request", "docs[0]"));
  expect(() => bulk({ docs: [], new_edits: "false" })).toThrow(failure("bad_request", "new_edits"));
  expect(() => bulk({ docs: Array(LIMITS.requestItemsMax + 1).fill({}) })).toThrow(failure("too_large"));
});

test("a bad special member is refused in CouchDB's words alone", () => {
  for (const name of ["_x", "_deleted", "_attachments"]) {
    const message = `Bad special document member: ${name}`;
    expect(() => bulk({ docs: [{ [name]: 1 }] })).toThrow(expect.objectContaining({ message }));
  }
});

const nested = (depth) => (depth === 0 ? '"]},\\' : [nested(depth - 1)]);
const attached = (name, fields) => ({ _attachments: { [name]: { data: "", ...fields } } });
const manyAttachments = Object.fromEntries(Array.from({ length: 1001 }, (_, n) => [n, { data: "" }]));

test.each([
  ["nested", { a: nested(300) }],
  ["id may have", { _id: "x".repeat(9000) }],
  ["8388608 bytes", { a: "x".repeat(LIMITS.documentBytesMax) }],
  ["hash is over", { _rev: `1-${"x".repeat(300)}` }],
  ["hash is over", { _revisions: { start: 1, ids: ["a", "x".repeat(300)] } }],
  ["generation is over", { _rev: `${2 ** 50}-a` }],
  ["generation is too high", { _rev: "99999999999999999999-a" }],
  ["negative", { _rev: "-1-a", _revisions: { start: -1, ids: ["a"] } }],
  ["1000 attachments", { _attachments: manyAttachments }],
  ["name is over", attached("x".repeat(2000))],
  ["content type", attached("a", { content_type: "x".repeat(2000) })],
  ["revpos", attached("a", { revpos: -1 })],
])("a replicated document is refused alone, by name, for %s", (cause, members) => {
  // The id and the revision come last, after the point where parsing stops.
  const odd = { ...members, _id: members._id ?? "odd", _rev: members._rev ?? "1-a" };
  const docs = [{ _id: "a", _rev: "1-a" }, odd, { _id: "b", _rev: "1-a" }];
  expect(bulk({ docs, new_edits: false })).toMatchObject({
    edits: [{ id: "a" }, { id: "b" }],
    refusals: [{ id: odd._id, rev: odd._rev, reason: expect.stringContaining(cause), editsBefore: 1 }],
  });
});

test("a limit fails the whole of an ordinary bulk write, and a malformed document that of a replicated one", () => {
  const deep = { _rev: "1-a", a: nested(300) };
  expect(() => bulk({ docs: [{}, deep] })).toThrow(failure("bad_request", "docs[1]"));
  expect(() => bulk({ docs: [deep, { _rev: "x" }], new_edits: false })).toThrow(failure("bad_request", "docs[1]"));
  const cut = JSON.stringify({ new_edits: false, docs: [deep] }).slice(0, -20);
  expect(() => [...parseBulkDocs(cut, () => "made")]).toThrow(failure("bad_request", "invalid JSON"));
});

test("a bulk write takes `w` from its body", () => {
  expect([2, "2", 0, undefined].map((w) => bulk({ docs: [], w }).w)).toEqual([2, undefined, undefined, undefined]);
});
