/** Answers the GET of one document, with its options for revisions, conflicts and attachments. */
import {
  ApiError,
  type DatabaseRecord,
  generationOf,
  isLocalId,
  isStub,
  type Leaf,
  renderDocument,
} from "@shardfeed/core";
import { type Call, databaseOf, documentsOf } from "../server/call.js";
import { responseAccount } from "../server/intake.js";
import type { Options } from "../server/options.js";
import { sendJsonText } from "../server/reply.js";
import { documentIdOf, etagOf } from "./ids.js";
import { parseAttsSince, revsOption } from "./revision-lists.js";
import { acceptsByName, RevisionReply, revisionsMember } from "./revision-reply.js";
import { StoredDocument } from "./stored-document.js";

/** `revs_info` costs a request to a node for each ancestor, so only this many of the nearest are checked. */
const ANCESTORS_CHECKED_MAX = 16;

export async function getDocument(call: Call): Promise<void> {
  const { server, req, res, options } = call;
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  // Ignoring this option would give a wrong answer.
  if (options.flag("local_seq")) throw new ApiError("not_implemented", "The option `local_seq` is not supported.");
  const attsSince = parseAttsSince(options);
  const documents = documentsOf(call, db);
  // The iterator is left unfinished, so that the document is charged to the read budget until the response closes.
  const trees = documents.readEach(db, [id], responseAccount(call, db))[Symbol.asyncIterator]();
  const stored = new StoredDocument(call, db, id, (await trees.next()).value);
  if (options.text("open_revs") !== undefined) return sendOpenRevs(call, db, stored, attsSince);
  const leaf = await stored.requested(options);
  const special = await specialMembers(stored, leaf, options);
  // Conflicts, and the body of a local document, can change while the revision stays the same, so they get no ETag.
  // Nor does a stub, which a cache would otherwise keep when its reader joins the revision's channel.
  const mayChange = isLocalId(id) || isStub(leaf) || Object.keys(special).length > 0;
  const headers = mayChange ? undefined : { ETag: etagOf(leaf.rev) };
  if (headers && req.headers["if-none-match"]?.includes(headers.ETag)) res.writeHead(304, headers).end();
  else if (attsSince && leaf.attachments.length > 0) {
    const reply = new RevisionReply(call, db, acceptsByName(req, "multipart/related") ? "related" : "json", headers);
    await reply.sendOnly({ id, leaf, special, attsSince });
  } else {
    const json = renderDocument(id, leaf, special);
    responseAccount(call, db).markFullySent(json.length, server.env.now());
    sendJsonText(res, 200, json, headers);
  }
}

async function sendOpenRevs(call: Call, db: DatabaseRecord, stored: StoredDocument, since?: string[]): Promise<void> {
  const { req, options } = call;
  const all = options.text("open_revs") === "all" || options.text("open_revs") === '"all"';
  if (all && stored.current.length === 0) throw new ApiError("not_found", "missing");
  const revs = all ? stored.leaves.map(({ rev }) => rev) : (revsOption(options, "open_revs") as string[]);
  const latest = options.flag("latest");
  const withHistory = options.flag("revs");
  const multipart = acceptsByName(req, "multipart/mixed");
  // A replicator that accepts multipart expects the attachments without asking for them.
  const attsSince = since ?? (multipart ? [] : undefined);
  const reply = new RevisionReply(call, db, multipart ? "mixed" : "json");
  const sent = new Set<string>();
  await reply.openList("[");
  for (const rev of revs) {
    if (reply.abandoned) break;
    const found = await stored.revisions(rev, latest);
    if (found.length === 0) await reply.addFailure({ missing: rev });
    for (const leaf of found.filter((each) => !sent.has(each.rev))) {
      sent.add(leaf.rev);
      await reply.addRevision({ id: stored.id, leaf, special: withHistory ? revisionsMember(leaf) : {}, attsSince });
    }
  }
  reply.end("]");
}

/** The members that the options add to the document, such as `_revisions` and `_conflicts`. */
async function specialMembers(stored: StoredDocument, leaf: Leaf, options: Options): Promise<Record<string, unknown>> {
  const meta = options.flag("meta");
  const special: Record<string, unknown> = {};
  const addOthers = (name: string, deleted: boolean): void => {
    const revs = stored.leaves.filter((other) => other !== leaf && other.deleted === deleted).map(({ rev }) => rev);
    // An undefined member is not rendered, but its key still tells `getDocument` to send no ETag.
    special[name] = revs.length > 0 ? revs : undefined;
  };
  if (options.flag("revs")) Object.assign(special, revisionsMember(leaf));
  if (isLocalId(stored.id)) return special;
  if (options.flag("revs_info") || meta) special._revs_info = await revsInfo(stored, leaf);
  if (options.flag("conflicts") || meta) addOthers("_conflicts", false);
  if (options.flag("deleted_conflicts") || meta) addOthers("_deleted_conflicts", true);
  return special;
}

async function revsInfo(stored: StoredDocument, leaf: Leaf): Promise<{ rev: string; status: string }[]> {
  const ancestors = leaf.ancestors.map((hash, steps) => `${generationOf(leaf.rev) - steps - 1}-${hash}`);
  const found = [leaf, ...(await Promise.all(ancestors.slice(0, ANCESTORS_CHECKED_MAX).map(stored.readReplaced)))];
  const statusOf = (held: Leaf | undefined): string => (held ? (held.deleted ? "deleted" : "available") : "missing");
  return [leaf.rev, ...ancestors].map((rev, index) => ({ rev, status: statusOf(found[index]) }));
}
