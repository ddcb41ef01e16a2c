// Databases with conflicts and attachments, and a way to compare them, for any server that speaks CouchDB's protocol.
import { createHash } from "node:crypto";

/**
 * @import { ChangesPage, Doc } from "./bodies.js"
 * @import { Answer, Client } from "./client.js"
 */

/**
 * Bytes that do not compress, the same for the same seed.
 * @param {string} seed
 * @param {number} length
 */
export const noise = (seed, length) => createHash("shake256", { outputLength: length }).update(seed).digest();

/**
 * An attachment as it appears inside a document's JSON.
 * @param {string | Buffer} data
 */
export const inline = (data, type = "application/octet-stream") => ({
  content_type: type,
  data: Buffer.from(data).toString("base64"),
});

/**
 * A document for `new_edits=false`.
 * @param {string} _id
 * @param {string} history Its revision and ancestors, newest first, such as "3-c 2-b 1-a".
 * @param {Record<string, unknown>} [members]
 * @returns {Doc}
 */
export function revision(_id, history, members) {
  const revs = history.split(" ");
  const ids = revs.map((rev) => rev.split("-")[1]);
  return { _id, _rev: revs[0], _revisions: { start: Number.parseInt(revs[0], 10), ids }, ...members };
}

/**
 * Stores revisions as a replicator does, with `new_edits=false`.
 * @param {Client} http
 * @param {string} path
 * @param {Doc[]} docs
 */
export async function graft(http, path, docs) {
  /** @type {Answer<unknown[]>} */
  const { status, text, body } = await http.post(`${path}/_bulk_docs`, { docs, new_edits: false });
  if (status !== 201 || body.length > 0) throw new Error(`Grafting answered ${status}: ${text.slice(0, 500)}`);
}

/**
 * Writes `count` plain documents, and one of each kind that a replicator could get wrong. Resolves with the number of leaves.
 * @param {Client} http
 * @param {string} path
 * @param {number} count
 */
export async function fillDatabase(http, path, count) {
  const text = inline("héllo\r\n--".repeat(500), "text/plain");
  const docs = [
    ...Array.from({ length: count }, (_, n) => revision(`plain${n}`, "2-b 1-a", { n })),
    revision("forked", "3-c 2-b 1-a", {
      side: "long",
      _attachments: { file: { ...inline(noise("long", 99)), revpos: 2 } },
    }),
    revision("forked", "2-x 1-a", {
      side: "short",
      _attachments: { file: { ...inline(noise("short", 98)), revpos: 2 } },
    }),
    revision("forked", "2-y 1-a", { _deleted: true }),
    revision("gone", "2-b 1-a", { _deleted: true }),
    revision("a/b+c é%2F", "1-a", {
      _attachments: { "dir/é x.txt": { ...text, revpos: 1 }, empty: { ...inline(""), revpos: 1 } },
    }),
    revision("large", "1-a", { _attachments: { file: { ...inline(noise("large", 1_300_000)), revpos: 1 } } }),
    revision("_design/app", "1-a", {
      views: {},
      _attachments: { "index.html": { ...inline("<p>", "text/html"), revpos: 1 } },
    }),
  ];
  await graft(http, path, docs);
  return docs.length;
}

/**
 * Every leaf of a database, with its history, in the form of `comparable`.
 * @param {Client} http
 * @param {string} path
 */
export async function leavesOf(http, path) {
  /** @type {ChangesPage} */
  const { results } = await http.read(`${path}/_changes`);
  const docs = [...new Set(results.map(({ id }) => id))].map((id) => ({ id }));
  /** @type {Answer<{ results: { docs: { ok: Doc }[] }[] }>} */
  const { body } = await http.post(`${path}/_bulk_get`, { docs }, { revs: true, attachments: true });
  return comparable(body.results.flatMap((result) => result.docs.map(({ ok }) => ok)));
}

/**
 * Sorts documents, and puts a hash in place of each attachment's data. Digests are left out, because CouchDB's are those
 * of the compressed text.
 * @param {Doc[]} docs
 */
export function comparable(docs) {
  /** @param {{ _id: string, _rev?: string }} doc */
  const keyOf = ({ _id, _rev }) => `${_id} ${_rev}`;
  /** @param {[string, import("./bodies.js").Attachment]} entry */
  const summarize = ([name, { content_type, revpos, data }]) => [
    name,
    { content_type, revpos, hash: createHash("sha256").update(data).digest("hex") },
  ];
  return docs
    .map((doc) => ({ ...doc, _attachments: Object.fromEntries(Object.entries(doc._attachments ?? {}).map(summarize)) }))
    .sort((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1));
}
