// The feed's filters: `_doc_ids`, `_design`, `_selector` and functions. selectors.js covers the operators.
import { ABSENT, only, unordered } from "../patterns.js";
import { BAD_REQUEST, MARK, NOT_FOUND, numberedIds, ONE_RANGE, SET_MARK } from "./shared.js";

const BY_IDS = "_changes?filter=_doc_ids";
const BY_SELECTOR = "_changes?filter=_selector";
const KEEP = { selector: { keep: true } };
const INVALID_SELECTORS = [
  undefined,
  [],
  { v: { $nope: 1 } },
  { $or: {} },
  { v: { $in: 1 } },
  { v: { $exists: 1 } },
  { v: { $regex: "(" } },
];

/** Defines the filter `app/f`. */
const defineFilter = (f) => ({ write: { _id: "_design/app", filters: { f } } });

export default {
  "doc_ids may be posted or be in the query, and may be empty": [
    { q: 4 },
    { load: [..."abcdef"] },
    { post: BY_IDS, body: { doc_ids: ["e", "b", "missing"] }, ids: unordered(["b", "e"]) },
    { get: `${BY_IDS}&doc_ids=["a","f"]`, ids: unordered(["a", "f"]) },
    { post: BY_IDS, body: { doc_ids: [] }, ids: [] },
  ],

  "a feed of given ids is still ordered by write, resumable, and has tombstones": [
    ONE_RANGE,
    { write: [..."acb"] },
    SET_MARK,
    { remove: "a" },
    { post: BY_IDS, body: { doc_ids: [..."abc"] }, ids: [..."cba"] },
    { post: `${BY_IDS}&since=${MARK}`, body: { doc_ids: ["a", "b"] }, json: { results: [{ id: "a", deleted: true }] } },
  ],

  "doc_ids that is missing, or is no array of strings, is 400": [
    [{}, { doc_ids: "a" }, { doc_ids: [1] }].map((body) => ({ post: BY_IDS, body, fails: BAD_REQUEST })),
    { get: `${BY_IDS}&doc_ids=a`, fails: BAD_REQUEST },
  ],

  "filter=_design leaves out ordinary documents": [
    { load: ["a", "_design/x", "design", "_design/y"] },
    { get: "_changes?filter=_design", ids: unordered(["_design/x", "_design/y"]) },
  ],

  "a selector is tested on the tombstone's own body, not on the body before it": [
    { load: ["bare", "full", "live"].map((_id) => ({ _id, type: "x" })) },
    { remove: "bare" },
    { update: "full", with: { _deleted: true } },
    { post: BY_SELECTOR, body: { selector: { type: "x" } }, ids: unordered(["full", "live"]) },
    { post: BY_SELECTOR, body: { selector: { _deleted: true } }, ids: unordered(["bare", "full"]) },
  ],

  // Cloudant's SDK passes fields in the body.
  "fields picks members of the body, after the selector has seen all of it": [
    { write: { _id: "a", n: 1, secret: 2, deep: { x: 3, y: 4 } } },
    {
      post: `${BY_SELECTOR}&include_docs=true`,
      body: { selector: { secret: 2 }, fields: ["_id", "n", "deep.x", "missing"] },
      json: { results: [{ id: "a", doc: only({ _id: "a", n: 1, deep: { x: 3 } }) }] },
    },
  ],

  "a selector that is missing or invalid is 400, and so are invalid fields": [
    INVALID_SELECTORS.map((selector) => ({ post: BY_SELECTOR, body: { selector }, fails: BAD_REQUEST })),
    { post: BY_SELECTOR, body: { selector: {}, fields: "n" }, fails: BAD_REQUEST },
    { get: BY_SELECTOR, fails: BAD_REQUEST },
  ],

  // PouchDB takes a short page for the end, and Cloudant's SDK would scan the rejected rows again on every poll.
  // The case has one range because CouchDB 3.3.1 may lose rows if it applies a filter and a limit to several.
  "the limit applies after the filter, and last_seq is past the rejected rows": [
    ONE_RANGE,
    { write: [..."abcdef"].map((_id) => ({ _id, keep: "bde".includes(_id) })) },
    { post: `${BY_SELECTOR}&limit=2`, body: KEEP, ids: ["b", "d"], keep: "page" },
    { post: `${BY_SELECTOR}&since={page.json.last_seq}`, body: KEEP, ids: ["e"], json: { pending: 0 }, keep: "page" },
    { get: "_changes?since={page.json.last_seq}", ids: [] },
  ],

  "a change that the filter rejects does not end a longpoll": [
    {
      post: "_changes?feed=longpoll&filter=_selector",
      body: KEEP,
      meanwhile: [{ write: "ignored" }, { unansweredMs: 300 }, { write: { _id: "wanted", keep: true } }],
      ids: ["wanted"],
    },
  ],

  "a filter function may return any truthy value, and adds no bodies to the rows": [
    defineFilter("function (doc) { return doc.v; }"),
    { load: [{ _id: "yes", v: true }, { _id: "text", v: "x" }, { _id: "zero", v: 0 }, "none"] },
    { get: "_changes?filter=app/f", json: { results: unordered([{ id: "yes", doc: ABSENT }, { id: "text" }]) } },
  ],

  "req.query gives a filter function the unescaped strings of the query": [
    defineFilter("function (doc, req) { return doc.v === req.query.want; }"),
    {
      load: [
        { _id: "text", v: "1" },
        { _id: "number", v: 1 },
        { _id: "odd", v: "é &+" },
      ],
    },
    { get: "_changes?filter=app/f&want=1", ids: ["text"] },
    { get: "_changes?filter=app%2Ff&want=%C3%A9%20%26%2B", ids: ["odd"] },
  ],

  "a filter function is given the tombstones of a continuous feed": [
    defineFilter("function (doc) { return doc._deleted === true; }"),
    { open: "_changes?feed=continuous&filter=app/f&heartbeat=200" },
    { load: numberedIds(3) },
    { remove: "doc000" },
    { rows: [{ id: "doc000", deleted: true }] },
  ],

  "a function that does not exist is 404, and a name of the wrong form is 400": [
    defineFilter("function () { return true; }"),
    ["app/other", "other/f"].map((name) => ({ get: `_changes?filter=${name}`, fails: NOT_FOUND })),
    ["app", "_other"].map((name) => ({ get: `_changes?filter=${name}`, fails: BAD_REQUEST })),
  ],
};
