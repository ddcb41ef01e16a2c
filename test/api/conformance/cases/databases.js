// The server's own routes, and the life of a database from creation to deletion.
import {
  ABSENT,
  all,
  containing,
  DISTINCT,
  either,
  INTEGER,
  matcher,
  only,
  STRING,
  TOKEN,
  unordered,
} from "../patterns.js";
import { BAD_REQUEST, NOT_FOUND, numberedIds, repeat, tokenNumber } from "./shared.js";

const ILLEGAL_NAME = "400 illegal_database_name";
const UUID = /^[0-9a-f]{32}$/;
const PUNCTUATION = "_$()+-/x";
const PUNCTUATED = `/{spare}${encodeURIComponent(PUNCTUATION)}`;
const QUARTERS = ["00000000-3fffffff", "40000000-7fffffff", "80000000-bfffffff", "c0000000-ffffffff"];

const laterThan = matcher("laterThan", (token, earlier) => tokenNumber(token) > tokenNumber(earlier));

export default {
  // PouchDB derives the id of its checkpoint from the uuid, so a new uuid would restart every replication.
  "the welcome has a version, and the same uuid each time": [
    { get: "/", json: { couchdb: "Welcome", version: STRING, uuid: STRING }, keep: "first" },
    { get: "/", json: { uuid: "{first.json.uuid}" } },
  ],

  "the health check answers in JSON": [
    { get: "/_up", responseHeaders: { "content-type": /^application\/json/ }, json: { status: "ok" } },
  ],

  // Replicators create their target, and take 412 to mean that it is there.
  "creating a database a second time is 412": [
    { put: "/{spare}", status: 201, json: only({ ok: true }) },
    { put: "/{spare}", fails: "412 file_exists" },
  ],

  "a database has the numbers of ranges and copies that it was created with": [
    { put: "/{spare}?q=3&n=1", status: 201 },
    { get: "/{spare}", json: { cluster: { q: 3, n: 1, w: 1, r: 1 } } },
  ],

  "a q or n that is zero or no number creates nothing": [
    ["q=0", "q=x", "n=0", "n=x"].map((query) => ({ put: `/{spare}?${query}`, fails: BAD_REQUEST })),
    { head: "/{spare}", status: 404 },
  ],

  "all the punctuation that CouchDB allows in a name works": [
    { put: PUNCTUATED, status: 201 },
    { put: `${PUNCTUATED}/a`, body: { n: 1 }, status: 201 },
    { get: PUNCTUATED, json: { db_name: `{spare}${PUNCTUATION}` } },
  ],

  "a name cannot have a capital, a space or a dot, or start with a digit or _": [
    ["/{spare}A", "/{spare}%20x", "/{spare}.x", "/1conformance", "/_conformance"].map((put) => ({
      put,
      fails: ILLEGAL_NAME,
    })),
  ],

  "reads, writes and deletion of a database that does not exist are 404": [
    ["", "/a", "/_all_docs", "/_changes"].map((path) => ({ get: `/{spare}${path}`, fails: NOT_FOUND })),
    { put: "/{spare}/a", body: {}, fails: NOT_FOUND },
    { delete: "/{spare}", fails: NOT_FOUND },
  ],

  // couchbackup begins with a HEAD, and replicators put a slash after the name.
  "HEAD finds a database, also with a slash after its name": [
    { head: "/{db}", text: "" },
    { head: "/{db}/" },
    { head: "/{spare}", status: 404, text: "" },
  ],

  // couchbackup restores only if both counts are 0, Cloudant's SDK sizes its batches from `sizes`, and CouchDB's
  // replicator takes a database without `instance_start_time` to be missing.
  "a new database describes itself with all the members that clients read": [
    {
      get: "/{db}",
      json: {
        db_name: "{db}",
        doc_count: 0,
        doc_del_count: 0,
        update_seq: /^0-./,
        instance_start_time: STRING,
        sizes: { active: INTEGER, external: INTEGER, file: INTEGER },
        cluster: { q: 2, n: INTEGER },
      },
    },
  ],

  "the counts and update_seq follow the writes to all ranges": [
    { q: 4 },
    { load: numberedIds(12) },
    { get: "/{db}", json: { doc_count: 12, doc_del_count: 0, update_seq: TOKEN }, keep: "before" },
    { remove: "doc000" },
    { update: "doc001" },
    { get: "/{db}", json: { doc_count: 11, doc_del_count: 1, update_seq: laterThan("{before.json.update_seq}") } },
  ],

  "a database that is deleted and created again is empty": [
    { write: "a" },
    { delete: "/{db}", json: { ok: true } },
    { get: "/{db}", fails: NOT_FOUND, eventually: true },
    // Within the same second, CouchDB would give the new database the file names of the old one.
    { pauseMs: 1000 },
    { put: "/{db}", status: 201 },
    { get: "a", fails: NOT_FOUND },
    { get: "_changes", json: { results: [] } },
  ],

  "a deletion of a document that lacks the id spares the database": [
    { delete: "/{db}?rev=1-a", fails: BAD_REQUEST },
    { head: "/{db}" },
  ],

  "_all_dbs is sorted, and obeys startkey, endkey and limit": [
    { create: "{spare}", q: 1 },
    { get: "/_all_dbs", json: containing("{db}"), keep: "names" },
    ({ db, spare, names }) => {
      const [low, high] = [db, spare].sort();
      return [
        { check: names.json.filter((name) => [db, spare].includes(name)), is: [low, high] },
        { get: `/_all_dbs?startkey="${high}"&limit=1`, json: [high] },
        { get: `/_all_dbs?startkey="${low}"&endkey="${low}"`, json: [low] },
      ];
    },
  ],

  "_dbs_info has an item for each name asked for, found or not": [
    { write: "a" },
    {
      post: "/_dbs_info",
      body: { keys: ["{spare}", "{db}"] },
      json: [
        { key: "{spare}", error: "not_found", info: ABSENT },
        { key: "{db}", info: { db_name: "{db}", doc_count: 1, update_seq: TOKEN } },
      ],
    },
    { post: "/_dbs_info", body: {}, fails: BAD_REQUEST },
  ],

  "_uuids makes as many different ids as count says, and one by default": [
    { get: "/_uuids", json: { uuids: [UUID] } },
    { get: "/_uuids?count=20", json: { uuids: all(repeat(20, UUID), DISTINCT) } },
    { get: "/_uuids?count=x", fails: BAD_REQUEST },
  ],

  "_shards lists equal ranges, each on n different members": [
    { q: 4 },
    { get: "/{db}", json: { cluster: { n: INTEGER } }, keep: "info" },
    {
      get: "/_membership",
      json: { all_nodes: containing(STRING), cluster_nodes: containing(STRING) },
      keep: "members",
    },
    ({ info, members }) => {
      const nodes = all(repeat(info.json.cluster.n, either(...members.json.cluster_nodes)), DISTINCT);
      return { get: "_shards", json: { shards: only(Object.fromEntries(QUARTERS.map((range) => [range, nodes]))) } };
    },
  ],

  "_shards places an id in the same range before and after it is written": [
    { q: 4 },
    { get: "_shards", keep: "map" },
    ({ map }) => {
      const places = Object.entries(map.json.shards).map(([range, nodes]) => ({ range, nodes: unordered(nodes) }));
      return { get: "_shards/a", json: either(...places), keep: "before" };
    },
    { write: "a" },
    { get: "_shards/a", json: { range: "{before.json.range}", nodes: unordered("{before.json.nodes}") } },
  ],
};
