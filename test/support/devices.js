// What tests of offline apps ask of a PouchDB device, and of the server that it syncs with.

/**
 * @import { Database } from "./database.js"
 * @typedef {{ _id: string, _rev?: string }} Doc
 * @typedef {{ allDocs(options: object): Promise<{ rows: { doc: Doc }[] }> }} Listable
 */

/**
 * The URL of a database, with the credentials of the user who reaches it.
 * @param {Database} db
 */
export const urlOf = ({ http, path }) => http.url.replace("//", `//${http.auth}@`) + path;

/**
 * Each document that is not deleted, by its id. Revisions and `revpos` are left out, since a stand-in's differ.
 * @param {Listable | Database} source
 */
export async function contentsOf(source) {
  const options = { include_docs: true };
  /** @type {{ rows: { doc: Doc }[] }} */
  const { rows } =
    "allDocs" in source ? await source.allDocs(options) : await source.http.read(`${source.path}/_all_docs`, options);
  const docs = Object.fromEntries(rows.map(({ doc: { _id, _rev, ...members } }) => [_id, members]));
  return JSON.parse(JSON.stringify(docs, (name, value) => (name === "revpos" ? undefined : value)));
}
