// What a script sees and can use: the language's legacy parts, locales, CouchDB's helpers, and `req`.
import { unordered } from "../patterns.js";
import { ONE_RANGE } from "./shared.js";

const FEED = "_changes?filter=app/f";

/** The filter passes the document "a" if `expression` has the same JSON as `expected`, and otherwise throws it. */
function evaluates(expression, expected, { query = "", design, ...request } = {}) {
  const f = `function (doc, req) {
    if (doc._id !== "a") return false;
    var json = JSON.stringify(${expression});
    if (json !== ${JSON.stringify(JSON.stringify(expected))}) throw json;
    return true;
  }`;
  return [
    ONE_RANGE,
    { write: ["a", { _id: "_design/app", filters: { f }, ...design }] },
    { [request.body ? "post" : "get"]: FEED + query, ...request, ids: ["a"] },
  ];
}

export default {
  "RegExp keeps the last match under every legacy name": evaluates(
    `[/(b)(x)?(c)/.test("abcd"), /z/.test("y"), RegExp.$1, RegExp.$2, RegExp.$9, RegExp.lastMatch, RegExp["$&"],
      RegExp.lastParen, RegExp["$+"], RegExp.leftContext, RegExp["$\`"], RegExp.rightContext, RegExp["$'"],
      RegExp.input, RegExp.$_]`,
    [true, false, "b", "", "", "bc", "bc", "c", "c", "a", "a", "d", "d", "abcd", "abcd"],
  ),

  "every method that matches sets RegExp.$1, and require does not": evaluates(
    `[/(0)/.exec("0").pop(), RegExp.$1, "1 2".match(/(\\d)/g) && RegExp.$1, "q3".search(/(\\d)/) && RegExp.$1,
      "a4b5c".split(/(\\d)/) && RegExp.$1, "6".replace(/(\\d)/g, "x") && RegExp.$1, "7".match("(7)") && RegExp.$1,
      require("lib/a") && RegExp.$1, "a8b9".replace(/(\\d)/g, function () { return RegExp.$1 + RegExp.leftContext; })]`,
    ["0", "0", "2", "3", "5", "6", "7", "7", "a8ab9a8b"],
    { design: { lib: { a: "module.exports = require('./b')", b: "exports.b = 1" } } },
  ),

  "strings compare by Unicode collation, with locales and options": evaluates(
    `["a".localeCompare("B"), "a".localeCompare("A"), "é".localeCompare("f"), "ä".localeCompare("z", "sv"),
      "a10".localeCompare("a2", undefined, { numeric: true }), "a".localeCompare("Á", "en", { sensitivity: "base" }),
      ["b", "Z", "a"].sort(new Intl.Collator().compare), "I".toLocaleLowerCase("tr"), "i".toLocaleUpperCase()]`,
    [-1, -1, -1, 1, 1, 0, ["a", "b", "Z"], "ı", "I"],
  ),

  "numbers and dates are formatted for a locale": evaluates(
    `[(1234.5678).toLocaleString(), [1234.5].toLocaleString("de"), NaN.toLocaleString(),
      new Date(0).toLocaleString("en-US", { timeZone: "UTC" }).replace(/\\s/g, " "),
      new Date(NaN).toLocaleDateString(),
      Intl.DateTimeFormat("de", { timeZone: "UTC", month: "long" }).format(new Date(0)),
      new Intl.NumberFormat("en", { style: "percent" }).format(0.5), new Intl.PluralRules("en").select(1),
      (function () { try { "a".localeCompare("b", "no such"); } catch (error) { return error.name; } })()]`,
    ["1,234.568", "1.234,5", "NaN", "1/1/1970, 12:00:00 AM", "Invalid Date", "Januar", "50%", "one", "RangeError"],
  ),

  "a script has CouchDB's helpers, whatever the letter case of its language": evaluates(
    `[sum([1, 2]), sum({ a: 1, b: 2 }), sum(null), toJSON([1]), isArray([]),
      [emit, index, provides, registerType, start, send, getRow].map(function (f) { return typeof f; }).join()]`,
    [3, 3, 0, "[1]", true, Array(7).fill("function").join()],
    { design: { language: "JavaScript" } },
  ),

  "req.body is the posted object": evaluates(
    "[typeof req.body, req.body.k, !!req.body.search, Object.keys(req.body), req.body, req.method, req.form]",
    ["object", [1], false, ["k"], { k: [1] }, "POST", {}],
    { body: { k: [1] } },
  ),

  "req.query has four names decoded": evaluates(
    "[req.query.key, req.query.startkey, req.query.endkey, req.query.descending, req.query.start_key, req.body]",
    ["a", [1], {}, false, "1", "undefined"],
    { query: "&key=%22a%22&startkey=[1]&endkey=%7B%7D&descending=false&start_key=1" },
  ),

  "req has capitalized headers, cookies and the peer": evaluates(
    `[req.headers["X-My-Team"], req.headers["X-Author"], Object.keys(req.headers).indexOf("x-my-TEAM"), req.cookie,
      req.peer]`,
    ["red", "ann", -1, { team: "x y", raw: "%20=" }, "10.1.1.1"],
    {
      headers: {
        "x-my-TEAM": "red",
        "x-author": "ann",
        cookie: 'team="x y"; raw=%20=',
        "x-forwarded-for": "10.1.1.1",
      },
    },
  ),

  "req describes the path and the database": evaluates(
    `[req.id, req.uuid.length, req.path[1], req.raw_path.split("/_")[1], req.requested_path.slice(1),
      req.info.doc_count, req.info.doc_del_count, req.info.update_seq, typeof req.info.sizes.active]`,
    [null, 32, "_changes", "changes?filter=app/f&x=%41", ["_changes?filter=app", "f&x=A"], 2, 0, 2, "number"],
    { query: "&x=%41" },
  ),

  "a filter sees a document's _revisions": evaluates(
    "[doc._revisions.start, doc._rev === '1-' + doc._revisions.ids[0]]",
    [1, true],
  ),

  "a filter's parameters may have any name that CouchDB leaves free": evaluates(
    "[req.query.ranges, req.query.snapshots, req.query.durable, req.query.active_only, req.query.conflicts]",
    ["1-5", "true", "very", "1", "only"],
    { query: "&ranges=1-5&snapshots=true&durable=very&active_only=1&conflicts=only" },
  ),

  "a filter's own `ranges` and `active_only` hide no rows": [
    { q: 4 },
    {
      write: {
        _id: "_design/app",
        filters: { f: "function (d, r) { var q = r.query; return q.ranges && q.active_only; }" },
      },
    },
    { write: [..."abcdefgh"] },
    { remove: "a" },
    { get: `${FEED}&ranges=0&active_only=true`, ids: unordered(["_design/app", ..."abcdefgh"]) },
  ],

  "a validator may throw the query server's form of an error": [
    { write: { _id: "_design/v", validate_doc_update: 'function () { throw ["error", "forbidden", "no"]; }' } },
    { put: "a", body: {}, fails: "403 forbidden", eventually: true },
  ],
};
