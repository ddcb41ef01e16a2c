// `_changes` with feed=normal: its rows, its tokens and its options.
import { ABSENT, either, ignoringSpaces, matcher, only, TOKEN, unordered } from "../patterns.js";
import {
  BAD_CONTENT_TYPE,
  BAD_REQUEST,
  MARK,
  numberedIds,
  ONE_RANGE,
  pluckIds,
  repeat,
  SET_MARK,
  tokenNumber,
} from "./shared.js";

const RISING = matcher("rising from above 0", (list) => list.every((each, at) => each > (at > 0 ? list[at - 1] : 0)))();
const sameNumberAs = matcher("sameNumberAs", (token, other) => tokenNumber(token) === tokenNumber(other));

/** The number of rows and of pending rows on each page of 45 documents. */
const PAGES = [10, 10, 10, 10, 5, 0].map((size, at) => ({ size, pending: Math.max(0, 35 - 10 * at) }));

export default {
  // nano parses a body only if its type is JSON.
  "before any write there are no rows, and the token counts 0": [
    {
      get: "_changes",
      responseHeaders: { "content-type": /^application\/json/ },
      json: only({ results: [], last_seq: /^0-./, pending: 0 }),
    },
  ],

  "a plain row has exactly seq, id and changes": [
    { write: { _id: "a", n: 1 } },
    {
      get: "_changes",
      json: { results: only([{ seq: TOKEN, id: "a", changes: [{ rev: "{a._rev}" }] }]), last_seq: TOKEN, pending: 0 },
    },
  ],

  "a range's rows are ordered by write, not by id": [
    ONE_RANGE,
    { write: [..."cab"] },
    ["", "?since=0", "?feed=normal"].map((query) => ({ get: `_changes${query}`, ids: [..."cab"] })),
  ],

  "an update moves a document's only row to the end": [
    ONE_RANGE,
    { write: ["a", "b"] },
    { update: "a" },
    { update: "a" },
    { get: "_changes", json: { results: [{ id: "b" }, { id: "a", changes: [{ rev: "{a._rev}" }] }] } },
  ],

  "a row says deleted only while the document is": [
    { write: "a" },
    { remove: "a" },
    { get: "_changes", json: { results: [{ id: "a", deleted: true, changes: [{ rev: "{a._rev}" }] }] } },
    { write: "a" },
    { get: "_changes", json: { results: [{ id: "a", deleted: ABSENT }] } },
  ],

  // PouchDB writes a local checkpoint after each batch. If that were a change, it would wake its own feed for ever.
  "a design document is a change, but a local document or a 409 is not": [
    { write: ["_design/d", "a"] },
    SET_MARK,
    { write: "_local/l" },
    { put: "a", body: { n: 1 }, status: 409 },
    { get: "_changes", ids: unordered(["_design/d", "a"]) },
    { get: `_changes?since=${MARK}`, ids: [] },
  ],

  "eight ranges merge into one feed whose tokens count upwards": [
    { q: 8 },
    { load: numberedIds(100) },
    { get: "_changes", ids: unordered(numberedIds(100)), keep: "feed" },
    ({ feed }) => ({ check: feed.json.results.map(({ seq }) => tokenNumber(seq)), is: RISING }),
    { check: "{feed.json.last_seq}", is: sameNumberAs("{feed.json.results.99.seq}") },
  ],

  "resuming from last_seq shows the later updates, creations and deletions": [
    { q: 4 },
    { load: numberedIds(10) },
    SET_MARK,
    { get: `_changes?since=${MARK}`, ids: [], json: { pending: 0 } },
    { update: "doc000" },
    { write: "new" },
    { remove: "doc001" },
    { get: `_changes?since=${MARK}`, ids: unordered(["doc000", "doc001", "new"]) },
  ],

  "since=now skips all that exists, and its last_seq misses nothing later": [
    { q: 4 },
    { load: numberedIds(10) },
    { get: "_changes?since=now", ids: [], json: { pending: 0 }, keep: "now" },
    { write: "new" },
    { get: "_changes?since={now.json.last_seq}", ids: ["new"] },
  ],

  "update_seq is a token for the end of the feed": [
    { q: 4 },
    { load: numberedIds(10) },
    { get: "/{db}", json: { update_seq: TOKEN }, keep: "info" },
    SET_MARK,
    { check: MARK, is: sameNumberAs("{info.json.update_seq}") },
    { write: "new" },
    { get: "_changes?since={info.json.update_seq}", ids: ["new"] },
  ],

  // PouchDB and CouchDB's replicator resume from the seq of a row, and not from last_seq.
  "a reader can resume from any row of one range": [
    ONE_RANGE,
    { write: [..."abc"] },
    { get: "_changes", ids: [..."abc"], keep: "feed" },
    { get: "_changes?since={feed.json.results.0.seq}", ids: ["b", "c"] },
    { get: "_changes?since={feed.json.results.1.seq}", ids: ["c"] },
    { get: "_changes?since={feed.json.results.2.seq}", ids: [] },
  ],

  "a reader can resume from any row of several ranges, with no gap and no repeat": [
    { q: 4 },
    { load: numberedIds(12) },
    { get: "_changes", json: { results: repeat(12, { seq: TOKEN }) }, keep: "feed" },
    ({ feed }) =>
      feed.json.results.map((_, at, rows) => ({
        get: `_changes?since={feed.json.results.${at}.seq}`,
        ids: unordered(pluckIds(rows.slice(at + 1))),
      })),
  ],

  // Cloudant's SDK ends a one-off run when pending is 0. An early 0 would lose rows, and no 0 would never end it.
  "pending is the number of rows that the limit left out": [
    ONE_RANGE,
    { write: [..."abcde"] },
    { get: "_changes?limit=2", ids: [..."ab"], json: { pending: 3 }, keep: "page" },
    { get: "_changes?limit=10&since={page.json.last_seq}", ids: [..."cde"], json: { pending: 0 } },
  ],

  // CouchDB's replicator measures its progress in this way.
  "limit=0 only reports what is pending": [
    { q: 4 },
    { load: numberedIds(9) },
    { get: "_changes?limit=0", ids: [], json: { pending: 9 }, keep: "page" },
    { get: "_changes?since={page.json.last_seq}", ids: unordered(numberedIds(9)) },
  ],

  // PouchDB takes a short page for the end of the feed.
  "full pages of eight ranges add up to each document once": [
    { q: 8 },
    { load: numberedIds(45) },
    PAGES.map(({ size, pending }, at) => ({
      get: `_changes?limit=10&since=${at === 0 ? 0 : `{page${at - 1}.json.last_seq}`}`,
      json: { results: repeat(size, { seq: TOKEN }), pending },
      keep: `page${at}`,
    })),
    (kept) => ({
      check: PAGES.flatMap((_, at) => pluckIds(kept[`page${at}`].json.results)),
      is: unordered(numberedIds(45)),
    }),
  ],

  "descending=true reverses the feed before the limit applies": [
    ONE_RANGE,
    { write: [..."bca"] },
    { get: "_changes?descending=true", ids: [..."acb"] },
    { get: "_changes?descending=true&limit=1", ids: ["a"] },
    { get: "_changes?descending=false", ids: [..."bca"] },
  ],

  // nano sends include_docs=false rather than leaving it out.
  "rows have bodies and tombstones if include_docs is true, and not if it is false": [
    ONE_RANGE,
    {
      write: [
        { _id: "a", n: 1 },
        { _id: "b", n: 2 },
      ],
    },
    { remove: "b" },
    {
      get: "_changes?include_docs=true",
      json: { results: [{ doc: only("{a}") }, { deleted: true, doc: only("{b}") }] },
    },
    { get: "_changes?include_docs=false", json: { results: repeat(2, { doc: ABSENT }) } },
  ],

  "a body on the feed is neither rounded nor reordered": [
    { get: "/{db}", keep: "info" },
    { put: "a?w={info.json.cluster.n}", body: '{"z":9007199254740993,"2":0,"1":0}', status: either(201, 202) },
    { get: "_changes?include_docs=true", text: ignoringSpaces('"z":9007199254740993,"2":0,"1":0') },
  ],

  "a body on the feed has _conflicts only on request": [
    { replicate: "a", history: "1-a" },
    { replicate: "a", history: "1-b", body: { side: "b" } },
    {
      get: "_changes?include_docs=true&conflicts=true",
      json: { results: [{ doc: { _rev: "1-b", side: "b", _conflicts: ["1-a"] } }] },
    },
    { get: "_changes?include_docs=true", json: { results: [{ doc: { _rev: "1-b", _conflicts: ABSENT } }] } },
  ],

  // Replicators learn of conflicts, and of their resolution, from style=all_docs.
  "style chooses between all leaves, live or not, and the winner": [
    { replicate: "a", history: "2-b 1-a" },
    { replicate: "a", history: "2-c 1-a" },
    { replicate: "a", history: "2-d 1-a", body: { _deleted: true } },
    {
      get: "_changes?style=all_docs",
      json: { results: [{ changes: unordered([{ rev: "2-b" }, { rev: "2-c" }, { rev: "2-d" }]), deleted: ABSENT }] },
    },
    { get: "_changes?style=main_only", json: { results: [{ changes: [{ rev: "2-c" }] }] } },
  ],

  "a new leaf is a change even if the winner stays the same": [
    { replicate: "a", history: "1-z" },
    SET_MARK,
    { replicate: "a", history: "1-a" },
    { get: `_changes?since=${MARK}`, json: { results: [{ id: "a", changes: [{ rev: "1-z" }] }] } },
  ],

  // couchbackup and nano's spool set seq_interval.
  "with seq_interval most rows have a null seq, but last_seq still resumes": [
    { q: 4 },
    { load: numberedIds(20) },
    { get: "_changes?seq_interval=5", json: { results: repeat(20, { seq: either(null, TOKEN) }) }, keep: "feed" },
    ({ feed }) => ({ check: feed.json.results.filter(({ seq }) => seq !== null).length, is: either(4, 5) }),
    { get: "_changes?since={feed.json.last_seq}", ids: [] },
  ],

  // nano and Cloudant's SDK always POST.
  "a POST has its options in the query, and its body may be empty": [
    ONE_RANGE,
    { write: [..."abc"] },
    {
      post: "_changes?limit=2&include_docs=true",
      body: {},
      json: { results: [{ doc: { _id: "a" } }, { doc: { _id: "b" } }], pending: 1 },
    },
    { post: "_changes", body: "", ids: [..."abc"] },
  ],

  "the feed rejects a body that is no JSON object, another type, and PUT": [
    ["{", "[]"].map((body) => ({ post: "_changes", body, fails: BAD_REQUEST })),
    { post: "_changes", headers: { "content-type": "text/plain" }, body: {}, fails: BAD_CONTENT_TYPE },
    { put: "_changes", body: {}, fails: "405 method_not_allowed" },
  ],

  // nano gives up on a 400, but would retry a 5xx for ever.
  "an invalid value is 400, but an unknown option does no harm": [
    ["since=nonsense", "since=1-abc", "feed=sideways", "seq_interval=0", "seq_interval=x"].map((query) => ({
      get: `_changes?${query}`,
      fails: BAD_REQUEST,
    })),
    { get: "_changes?_nonce=123", ids: [] },
  ],
};
