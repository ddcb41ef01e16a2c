// The less common parameters of feeds and listings, and how they combine.
import { TOKEN } from "../patterns.js";
import { BAD_REQUEST, ONE_RANGE } from "./shared.js";

const rows = (ids, prefix = "") => ({ rows: [...ids].map((id) => ({ id: prefix + id })) });
const listings = (table) =>
  Object.entries(table).map(([query, ids]) => ({ get: `_all_docs?${query}`, json: rows(ids) }));
/** Each letter is a row: "t" has a token, and "-" has none. */
const tokens = (marks) => ({ results: [...marks].map((mark) => ({ seq: mark === "t" ? TOKEN : null })) });

export default {
  "startkey_docid and endkey_docid bound a listing that has no string for a key": [
    { load: [..."abcd"] },
    listings({
      "startkey_docid=c": "cd",
      "start_key_doc_id=b&end_key_doc_id=c": "bc",
      "endkey_docid=b&inclusive_end=false": "a",
      "startkey_docid=b&descending=true": "ba",
      "startkey_docid=%22c%22": "abcd",
      "startkey=%22b%22&startkey_docid=d": "bcd",
      "startkey=null&startkey_docid=d": "d",
      "endkey_docid=": "",
    }),
    { post: "_all_docs", body: { startkey_docid: "c", endkey_docid: null }, json: rows("cd") },
    { post: "_all_docs?startkey_docid=d", body: { start_key_doc_id: "b" }, json: rows("d") },
  ],

  "startkey_docid bounds the listings of design and local documents": [
    { write: ["_design/a", "_design/b", "_local/a", "_local/b"] },
    { get: "_design_docs?startkey_docid=_design/b", json: rows("b", "_design/") },
    { get: "_local_docs?endkey_docid=_local/a", json: rows("a", "_local/") },
  ],

  "of the parameters that set one bound, the last counts": [
    { load: [..."abcd"] },
    listings({
      "key=%22b%22&endkey=%22c%22": "bc",
      "endkey=%22c%22&key=%22b%22": "b",
      "startkey=%22a%22&start_key=%22d%22": "d",
    }),
    { post: "_all_docs?start_key=%22d%22", body: { startkey: "b" }, json: rows("d") },
  ],

  "a listing checks the options of a view": [
    { load: ["a"] },
    listings({ "stale=ok&stable=true&update=lazy&sorted=true&reduce=false&group=false": "a" }),
    ["stale=x", "stable=x", "update=x", "sorted=x", "reduce=true", "group=true", "group_level=1", "partition=a"].map(
      (query) => ({ get: `_all_docs?${query}`, fails: "400 query_parse_error" }),
    ),
  ],

  "seq_interval counts down from the limit": [
    ONE_RANGE,
    { load: [..."abcde"] },
    { get: "_changes?seq_interval=4", json: tokens("t---t") },
    { get: "_changes?seq_interval=100", json: tokens("t----") },
    { get: "_changes?seq_interval=3", json: tokens("-t--t") },
    { get: "_changes?seq_interval=3&limit=5", json: tokens("--t--") },
  ],

  "the names of a feed's options have any letter case": [
    ONE_RANGE,
    { write: ["a", "b", "_design/c"] },
    { get: "_changes?LIMIT=1&Include_Docs=true", json: { results: [{ doc: { _id: "a" } }] } },
    { get: "_changes?Filter=_design", ids: ["_design/c"] },
  ],

  // PouchDB's tests look for these words.
  "a selector that is not an object is refused in CouchDB's words": [{ selector: "x" }, {}].map((body) => ({
    post: "_changes?filter=_selector",
    body,
    fails: BAD_REQUEST,
    json: { reason: /expected a JSON object/ },
  })),
};
