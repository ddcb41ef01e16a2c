/** `_bulk_get`, which streams the revisions of many documents as JSON or as multipart. */
import { ApiError, checkId, checkUnicode, type Env, JsonReader, parseRev, readJson, stringOf } from "@shardfeed/core";
import { readPosted } from "../server/body.js";
import { type Call, databaseOf, documentsOf } from "../server/call.js";
import { responseAccount, waitForTurn } from "../server/intake.js";
import { elementsInTurns, membersInTurns } from "../server/json.js";
import { checkDocumentCount, parseAttsSince, readRevs } from "./revision-lists.js";
import { acceptsByName, RevisionReply, revisionsMember } from "./revision-reply.js";
import { StoredDocument } from "./stored-document.js";

/**
 * One item of the request's `docs`. As in CouchDB, a malformed item gets an error of its own while the others are
 * answered. The exception is an id with a lone surrogate, which fails the whole request with 400.
 */
type Item =
  | { readonly id: string; readonly rev?: string; readonly attsSince?: string[]; readonly error?: undefined }
  | { readonly id: string | null; readonly rev: string | null; readonly error: ApiError };

async function parseBulkGet(env: Env, text: string): Promise<Item[]> {
  let items: Item[] | undefined;
  const reader = new JsonReader(text, "The body");
  await membersInTurns(env, reader, 'The body, {"docs":[…]},', (name) => {
    if (name !== "docs") return reader.value();
    const found: Item[] = [];
    items = found;
    return elementsInTurns(env, reader, "`docs`", () => {
      checkDocumentCount(found.length);
      const item = parseItem(reader.value());
      checkUnicode(item.id ?? undefined);
      found.push(item);
    });
  });
  reader.end();
  if (!items) throw new ApiError("bad_request", "The body must have a member `docs`, an array of ids and revs.");
  return items;
}

function parseItem(json: string): Item {
  const given = { id: "null", rev: "null", atts_since: "null" };
  try {
    readJson(json, "An entry", (reader) =>
      reader.members("An entry of `docs`", (name) => {
        const value = reader.value();
        if (name === "id" || name === "rev" || name === "atts_since") given[name] = value;
      }),
    );
    const id = stringOf(given.id);
    if (id === undefined) throw new ApiError("illegal_docid", "An entry of `docs` needs an `id` that is a string.");
    const rev = given.rev === "null" ? undefined : parseRev(stringOf(given.rev) ?? given.rev);
    if (given.atts_since === "null") return { id: checkId(id), rev };
    const attsSince = readJson(given.atts_since, "`atts_since`", (reader) => readRevs(reader, "`atts_since`"));
    return { id: checkId(id), rev, attsSince };
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    return { id: stringOf(given.id) ?? null, rev: stringOf(given.rev) ?? null, error };
  }
}

export async function bulkGet(call: Call): Promise<void> {
  const { server, req, options } = call;
  const db = await databaseOf(call);
  const latest = options.flag("latest");
  const withHistory = options.flag("revs");
  // CouchDB's replicator sends `atts_since` with `attachments=false`, and fetches the data by other means.
  const stubsOnly = !options.flag("attachments", true);
  const multipart = acceptsByName(req, "multipart/mixed") || acceptsByName(req, "multipart/related");
  const text = await readPosted(call);
  await waitForTurn(req);
  const defaultAttsSince = parseAttsSince(options) ?? (multipart ? [] : undefined);
  const items = await parseBulkGet(server.env, text);
  const ids = items.flatMap((item) => (item.error ? [] : [item.id]));
  const trees = documentsOf(call, db).readEach(db, ids, responseAccount(call, db))[Symbol.asyncIterator]();
  const reply = new RevisionReply(call, db, multipart ? "mixed" : "json");

  const fail = ({ id, rev = "undefined" }: Item, error: string, reason: string): Promise<void> => {
    const failure = { id, rev, error, reason };
    return reply.addFailure(failure, { error: failure });
  };
  const answer = async (item: Item): Promise<void> => {
    if (item.error) return fail(item, item.error.code, item.error.message);
    const { id, rev } = item;
    const attsSince = stubsOnly ? undefined : (item.attsSince ?? defaultAttsSince);
    const stored = new StoredDocument(call, db, id, (await trees.next()).value);
    // Without a `rev`, every leaf is sent. A backup tool names none, and must not lose the conflicts.
    const found = rev === undefined ? stored.current : await stored.revisions(rev, latest);
    if (found.length === 0) await fail(item, "not_found", "missing");
    for (const leaf of found)
      await reply.addRevision({ id, leaf, special: withHistory ? revisionsMember(leaf) : {}, attsSince });
  };

  await reply.add('{"results":[');
  for (const [index, item] of items.entries()) {
    if (reply.abandoned) break;
    await reply.openList(`${index > 0 ? ",\n" : "\n"}{"id":${JSON.stringify(item.id)},"docs":[`);
    await answer(item);
    await reply.add("]}");
  }
  reply.end("\n]}");
}
