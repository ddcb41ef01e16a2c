// A sample request for each operation of docs/openapi.yaml, except those that change the members.
// One test checks the answers against that description, and another damages the requests.
import { createHash } from "node:crypto";
import { BINARY, MemoryBackup } from "./backup-routes.js";
import { inline } from "./revisions.js";

/**
 * @typedef {import("./client.js").RequestOptions & { refused?: boolean }} SampleOptions
 * @typedef {[method: string, describedPath: string, path: string, options?: SampleOptions]} Sample
 */

export const MULTIPART = [
  "--b\r\nContent-Type: application/json\r\n",
  '{"_attachments":{"a":{"follows":true,"length":2,"content_type":"text/plain"}}}',
  "--b\r\n\r\nhi\r\n--b--",
].join("\r\n");

const MIRROR_REPORT = { source: "http://couch.example/db", databases: 1, pending: 2, refused: 0, lag_seconds: 0.5 };

export const SELECTOR = {
  $or: [
    { n: { $gt: 0, $mod: [2, 1] } },
    { "a.b": { $in: [1, "x"] } },
    { $not: { s: { $regex: "(?i)^a[b-d]{1,2}$" } } },
  ],
  channels: { $elemMatch: { $type: "string" }, $size: 1 },
};

/**
 * Creates the database `name`, and resolves with the samples, in an order in which they work.
 * @param {import("./client.js").Client} http
 * @param {string} name
 */
export async function samplesOn(http, name) {
  const db = `/${name}`;
  await http.put(db, undefined, { q: 2 });
  const doc = { n: 1, channels: ["red"], _attachments: { a: inline(Buffer.from("hi")) } };
  /** @type {(path: string, body?: object) => Promise<string>} */
  const put = async (path, body = doc) => /** @type {{ rev: string }} */ ((await http.put(path, body)).body).rev;
  const rev = await put(`${db}/doc`);
  /** @type {{ update_seq: string }} */
  const { update_seq: token } = await http.read(db);
  /** @type {(method: string, path: string, options?: SampleOptions) => Sample} */
  const server = (method, path, options) => [method, path, path, options];
  /** @type {(method: string, path: string, options?: SampleOptions) => Sample} */
  const ofDb = (method, path, options) => [method, `/{db}${path}`, db + path, options];
  /** @type {Sample[]} */
  const samples = [
    ...["/", "/_live", "/_ready", "/_up", "/_metrics", "/_stats", "/_membership", "/_cluster", "/_session"].map(
      (path) => server("GET", path),
    ),
    server("GET", "/_uuids", { query: { count: 2 } }),
    server("GET", "/_all_dbs", { query: { startkey: '"a"', limit: 5 } }),
    server("GET", "/_db_updates", { query: { limit: 5 } }),
    ["PUT", "/_mirrors/{id}", "/_mirrors/one", { body: { ...MIRROR_REPORT, database: name } }],
    server("GET", "/_mirrors"),
    server("GET", "/_active_tasks"),
    ["DELETE", "/_mirrors/{id}", "/_mirrors/one"],
    server("GET", "/_dbs_info", { query: { startkey: '"a"', limit: 5 } }),
    server("POST", "/_dbs_info", { body: { keys: [name, "absent"] } }),
    server("POST", "/_session", { body: { name: "admin", password: "secret" } }),
    server("DELETE", "/_session"),
    server("GET", "/_ui"),
    ["GET", "/_ui/{name}", "/_ui/index.html"],
    server("POST", "/_cluster/rebalance", { body: {} }),
    server("DELETE", "/_cluster/rebalance"),
    ["GET", "/_cluster/nodes/{node}", "/_cluster/nodes/node1"],
    ["PUT", "/{db}", `${db}-other`, { query: { q: 1, n: 1 } }],
    ["DELETE", "/{db}", `${db}-other`],
    ...["", "/_shards", "/_ranges", "/_revs_limit", "/_security", "/_retention"].map((path) => ofDb("GET", path)),
    ofDb("POST", "", { body: doc }),
    ofDb("GET", "/_changes", { query: { since: 0, include_docs: true, style: "all_docs", channels: "red" } }),
    ofDb("GET", "/_changes", { query: { since: token, limit: 3, seq_interval: 2 } }),
    ofDb("POST", "/_changes", { query: { filter: "_selector" }, body: { selector: SELECTOR, fields: ["n"] } }),
    ofDb("POST", "/_changes", { query: { filter: "_doc_ids" }, body: { doc_ids: ["doc"] } }),
    ofDb("POST", "/_bulk_docs", { body: { docs: [doc, { _id: "doc" }] } }),
    ofDb("POST", "/_bulk_docs", {
      body: { new_edits: false, docs: [{ _id: "r", _revisions: { start: 2, ids: ["b", "a"] } }] },
    }),
    ofDb("POST", "/_bulk_get", { query: { revs: true }, body: { docs: [{ id: "doc", rev }, { id: "absent" }] } }),
    ofDb("POST", "/_revs_diff", { body: { doc: [rev, "2-a"] } }),
    ofDb("POST", "/_missing_revs", { body: { doc: ["2-a"] } }),
    ofDb("POST", "/_ensure_full_commit"),
    ofDb("POST", "/_compact", { body: {} }),
    ofDb("POST", "/_verify", { body: { repair: false, range: 0 } }),
    ofDb("POST", "/_trim", { body: { through: token, force: false } }),
    ofDb("PUT", "/_revs_limit", { body: 100 }),
    ofDb("PUT", "/_security", { body: { members: { names: ["ann"], roles: [] } } }),
    ofDb("PUT", "/_retention", { body: { tombstones: 3600 } }),
    ["GET", "/{db}/_shards/{id}", `${db}/_shards/doc`],
    ["GET", "/{db}/_channels/{channel}", `${db}/_channels/red`],
    ["GET", "/{db}/_seq/{token}", `${db}/_seq/${token}`],
    [
      "GET",
      "/{db}/{id}",
      `${db}/doc`,
      { query: { open_revs: `["${rev}","9-z"]` }, headers: { accept: "application/json" } },
    ],
    [
      "PUT",
      "/{db}/{id}",
      `${db}/parts`,
      { body: MULTIPART, headers: { "content-type": "multipart/related; boundary=b" } },
    ],
  ];
  for (const kind of ["", "/_design", "/_local"]) {
    const [described, at] = [`/{db}${kind}/{id}`, db + kind];
    const body = kind === "/_local" ? { n: 1 } : doc;
    samples.push(
      ["PUT", described, `${at}/new`, { body }],
      ["GET", described, `${at}/new`, { query: { revs: true, meta: true } }],
      ["COPY", described, `${at}/new`, { headers: { destination: `copy${kind.length}` } }],
      ["DELETE", described, `${at}/old`, { query: { rev: await put(`${at}/old`, body) } }],
    );
    // A local document can have no attachments, so these three are refused.
    const refused = kind === "/_local";
    samples.push(
      [
        "PUT",
        `${described}/{name}`,
        `${at}/file/a`,
        { body: "hi", headers: { "content-type": "text/plain" }, refused },
      ],
      ["GET", `${described}/{name}`, `${at}/file/a`, { headers: { range: "bytes=0-0" }, refused }],
      ["DELETE", `${described}/{name}`, `${at}/full/a`, { query: { rev: await put(`${at}/full`, body) }, refused }],
    );
  }
  for (const path of ["/_all_docs", "/_design_docs", "/_local_docs"]) {
    samples.push(
      ofDb("GET", path, { query: { include_docs: true, update_seq: true, startkey: '"A"', limit: 5 } }),
      ofDb("POST", path, { body: { keys: ["doc", "old", "absent"], include_docs: true } }),
    );
  }
  // The database has this shape already, so no reshard begins, and there is none to call off.
  const reshardSamples = [
    ofDb("POST", "/_reshard", { body: { q: 2 } }),
    ofDb("GET", "/_reshard"),
    ofDb("DELETE", "/_reshard", { refused: true }),
  ];
  return [...samples, ...(await consumerSamples(http, db)), ...(await backupSamples(http, db)), ...reshardSamples];
}

/**
 * @param {import("./client.js").Client} http
 * @param {string} db The path of a database with two ranges, whose document `doc` has the attachment "hi".
 * @returns {Promise<Sample[]>}
 */
async function backupSamples(http, db) {
  const backup = new MemoryBackup();
  await backup.run(http, db);
  const [restore, abandoned] = [
    await backup.begin(http, `${db}-restored`),
    await backup.begin(http, `${db}-abandoned`),
  ];
  await backup.load(http, restore);
  const { range = 0, cursor, batches = [] } = backup.logs.find((log) => log.batches.join().includes('"doc"')) ?? {};
  const { uuid, q } = backup.head ?? {};
  const blob = createHash("sha256").update("hi").digest("hex");
  const batch = { body: batches[0]?.toString(), headers: BINARY, query: { local: false } };
  return [
    ["GET", "/{db}/_backup", `${db}/_backup`],
    ["POST", "/{db}/_backup/{range}", `${db}/_backup/${range}`, { body: { uuid, q, local: false, cursor } }],
    ["GET", "/{db}/_backup/{range}/{blob}", `${db}/_backup/${range}/${blob}`, { query: { uuid, q, length: 2 } }],
    ["PUT", "/{db}/_restore", `${db}-begun/_restore`, { body: backup.head }],
    ["PUT", "/{db}/_restore/{uuid}/{range}/{blob}", `${restore}/${range}/${blob}`, { body: "hi", query: { index: 0 } }],
    ["POST", "/{db}/_restore/{uuid}/{range}", `${restore}/${range}`, batch],
    ["POST", "/{db}/_restore/{uuid}", restore, { body: backup.end }],
    ["DELETE", "/{db}/_restore/{uuid}", abandoned],
  ];
}

/**
 * @param {import("./client.js").Client} http
 * @param {string} db The path of a database that has the document `doc`.
 * @returns {Promise<Sample[]>}
 */
async function consumerSamples(http, db) {
  const path = `${db}/_consumers/search`;
  await http.put(path, { lease: "1h", hold: 0, selector: { _id: "doc" } });
  const { batch } = /** @type {{ batch: string }} */ ((await http.post(`${path}/_take`, {})).body);
  const described = "/{db}/_consumers/{name}";
  /** @type {(verb: string, body: object) => Sample} */
  const post = (verb, body) => ["POST", `${described}/${verb}`, `${path}/${verb}`, { body }];
  const settings = { since: 0, include_docs: true, channels: ["red"], lease: "30s", max_attempts: 3, hold: 0 };
  return [
    ["PUT", described, `${path}2`, { body: settings }],
    ["GET", "/{db}/_consumers", `${db}/_consumers`],
    ["GET", described, path],
    post("_extend", { batch }),
    post("_release", { batch, reason: "stopping", failed: false }),
    post("_ack", { batch, failed: [{ id: "doc", reason: "no title" }] }),
    ["GET", `${described}/_parked`, `${path}/_parked`],
    post("_retry", { ids: ["doc"] }),
    post("_take", { limit: 5, ack: batch }),
    post("_reset", { since: "now", accept_gap: true }),
    ["DELETE", described, `${path}2`],
  ];
}
