/** `_bulk_get`. */

import { ApiError, checkId, checkUnicode, type Env, JsonReader, parseRev, readJson, stringOf } from "@shardfeed/core";
import { readPosted } from "../server/body.js";
import { ownTurn } from "../server/intake.js";
import { elementsInTurns, membersInTurns } from "../server/long-json.js";
import { accountOf } from "../server/read-account.js";
import { type Call, databaseOf } from "../server/route.js";
import { checkDocumentCount, readRevs, showingOf } from "./asked-revisions.js";
import { acceptsByName, historyOf, RevisionReply, type Showing } from "./revision-reply.js";
import { StoredDocument } from "./stored-document.js";

/** One entry of `_bulk_get`. A malformed one fails alone, as in CouchDB. */
type Wanted =
  | ({ readonly id: string; readonly rev: string | undefined; readonly fault?: undefined } & Showing)
  | { readonly id: string | null; readonly rev: string | null; readonly fault: ApiError };

async function parseBulkGet(env: Env, text: string, showing: Showing): Promise<Wanted[]> {
  let entries: Wanted[] | undefined;
  const reader = new JsonReader(text, "The body");
  await membersInTurns(env, reader, 'The body, {"docs":[…]},', (name) => {
    if (name !== "docs") return reader.value();
    const found: Wanted[] = [];
    entries = found;
    return elementsInTurns(env, reader, "`docs`", () => {
      checkDocumentCount(found.length);
      const wanted = parseWanted(reader.value(), showing);
      checkUnicode(wanted.id ?? undefined);
      found.push(wanted);
    });
  });
  reader.end();
  if (!entries) throw new ApiError("bad_request", "The body must have a member `docs`, an array of ids and revs.");
  return entries;
}

function parseWanted(json: string, showing: Showing): Wanted {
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
    if (given.atts_since === "null") return { id: checkId(id), rev, ...showing };
    const attsSince = readJson(given.atts_since, "`atts_since`", (reader) => readRevs(reader, "`atts_since`"));
    return { id: checkId(id), rev, attsSince };
  } catch (fault) {
    if (!(fault instanceof ApiError)) throw fault;
    return { id: stringOf(given.id) ?? null, rev: stringOf(given.rev) ?? null, fault };
  }
}

export async function bulkGet(call: Call): Promise<void> {
  const { site, req, options } = call;
  const { documents } = site.service;
  const db = await databaseOf(call);
  const latest = options.flag("latest");
  const withHistory = options.flag("revs");
  // CouchDB's replicator sends `atts_since` with `attachments=false`, and fetches the data by other means.
  const stubsOnly = !options.flag("attachments", true);
  const multipart = acceptsByName(req, "multipart/mixed") || acceptsByName(req, "multipart/related");
  const text = await readPosted(req);
  await ownTurn(req);
  const entries = await parseBulkGet(site.env, text, {
    attsSince: showingOf(options).attsSince ?? (multipart ? [] : undefined),
  });
  const ids = entries.flatMap((entry) => (entry.fault ? [] : [entry.id]));
  const trees = documents.readEach(db, ids, accountOf(call, db))[Symbol.asyncIterator]();
  const reply = new RevisionReply(call, db, multipart ? "mixed" : "json");

  const fail = ({ id, rev = "undefined" }: Wanted, error: string, reason: string): Promise<void> => {
    const failure = { id, rev, error, reason };
    return reply.addFailure(failure, { error: failure });
  };
  const answer = async (entry: Wanted): Promise<void> => {
    if (entry.fault) return fail(entry, entry.fault.code, entry.fault.message);
    const { id, rev } = entry;
    const attsSince = stubsOnly ? undefined : entry.attsSince;
    const stored = new StoredDocument(documents, db, id, (await trees.next()).value);
    // A backup names no revisions, and would lose the conflicts if it got only the winner.
    const found = rev === undefined ? stored.leaves : await stored.revisions(rev, latest);
    if (found.length === 0) await fail(entry, "not_found", "missing");
    for (const leaf of found)
      await reply.addRevision({ id, leaf, special: withHistory ? historyOf(leaf) : {}, attsSince });
  };

  await reply.add('{"results":[');
  for (const [index, entry] of entries.entries()) {
    if (reply.abandoned) break;
    await reply.openList(`${index > 0 ? ",\n" : "\n"}{"id":${JSON.stringify(entry.id)},"docs":[`);
    await answer(entry);
    await reply.add("]}");
  }
  reply.end("\n]}");
}
