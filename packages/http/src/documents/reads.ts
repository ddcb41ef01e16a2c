/** Reading one document. */

import {
  ApiError,
  type DatabaseRecord,
  generationOf,
  isLocalId,
  type Leaf,
  parseRev,
  renderDocument,
} from "@shardfeed/core";
import type { Options } from "../server/options.js";
import { accountOf } from "../server/read-account.js";
import { sendJsonText } from "../server/reply.js";
import { type Call, databaseOf } from "../server/route.js";
import { revsOption, showingOf } from "./asked-revisions.js";
import { documentIdOf, etagOf } from "./naming.js";
import { acceptsByName, historyOf, RevisionReply, type Showing } from "./revision-reply.js";
import { StoredDocument } from "./stored-document.js";

/** `revs_info` asks a node about each ancestor, so it asks about only the nearest. */
const ANCESTORS_CHECKED_MAX = 16;

export async function getDocument(call: Call): Promise<void> {
  const { site, req, res, options } = call;
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  if (options.flag("local_seq")) options.refuse("local_seq");
  const rev = options.text("rev");
  const showing = showingOf(options);
  const { documents } = site.service;
  // The iterator is left unfinished, so the document counts as held until the response closes.
  const trees = documents.readEach(db, [id], accountOf(call, db))[Symbol.asyncIterator]();
  const stored = new StoredDocument(documents, db, id, (await trees.next()).value);
  if (options.text("open_revs") !== undefined) return sendOpenRevs(call, db, id, stored, showing);
  const leaf = await stored.revision(rev === undefined ? "" : parseRev(rev), options.flag("latest"));
  const special = isLocalId(id) ? {} : await specialMembers(stored, leaf, options);
  // Conflicts, and the body of a local document, can change while the revision stays the same.
  const headers = isLocalId(id) || Object.keys(special).length > 0 ? undefined : { ETag: etagOf(leaf.rev) };
  if (headers && req.headers["if-none-match"]?.includes(headers.ETag)) res.writeHead(304, headers).end();
  else if (showing.attsSince && leaf.attachments.length > 0) {
    const reply = new RevisionReply(call, db, acceptsByName(req, "multipart/related") ? "related" : "json", headers);
    await reply.sendOnly({ id, leaf, special, ...showing });
  } else {
    const json = renderDocument(id, leaf, special);
    accountOf(call, db).sentRest(json.length, site.env.now());
    sendJsonText(res, 200, json, headers);
  }
}

async function sendOpenRevs(
  call: Call,
  db: DatabaseRecord,
  id: string,
  stored: StoredDocument,
  showing: Showing,
): Promise<void> {
  const { req, options } = call;
  const all = options.text("open_revs") === "all" || options.text("open_revs") === '"all"';
  if (all && stored.leaves.length === 0) throw new ApiError("not_found", "missing");
  const revs = all ? stored.leaves.map(({ rev }) => rev) : (revsOption(options, "open_revs") as string[]);
  const latest = options.flag("latest");
  const withHistory = options.flag("revs");
  const multipart = acceptsByName(req, "multipart/mixed");
  // A replicator does not ask for the attachments that it expects in parts.
  const attsSince = showing.attsSince ?? (multipart ? [] : undefined);
  const reply = new RevisionReply(call, db, multipart ? "mixed" : "json");
  const sent = new Set<string>();
  await reply.openList("[");
  for (const rev of revs) {
    if (reply.abandoned) break;
    const found = await stored.revisions(rev, latest);
    if (found.length === 0) await reply.addFailure({ missing: rev });
    for (const leaf of found.filter((each) => !sent.has(each.rev))) {
      sent.add(leaf.rev);
      await reply.addRevision({ id, leaf, special: withHistory ? historyOf(leaf) : {}, attsSince });
    }
  }
  reply.end("]");
}

async function specialMembers(stored: StoredDocument, leaf: Leaf, options: Options): Promise<Record<string, unknown>> {
  const meta = options.flag("meta");
  const special: Record<string, unknown> = {};
  const addOthers = (name: string, deleted: boolean): void => {
    const revs = stored.leaves.filter((other) => other !== leaf && other.deleted === deleted).map(({ rev }) => rev);
    // Undefined is not rendered, but still shows that the answer depends on more than the revision.
    special[name] = revs.length > 0 ? revs : undefined;
  };
  if (options.flag("revs")) Object.assign(special, historyOf(leaf));
  if (options.flag("revs_info") || meta) special._revs_info = await revsInfo(stored, leaf);
  if (options.flag("conflicts") || meta) addOthers("_conflicts", false);
  if (options.flag("deleted_conflicts") || meta) addOthers("_deleted_conflicts", true);
  return special;
}

async function revsInfo(stored: StoredDocument, leaf: Leaf): Promise<{ rev: string; status: string }[]> {
  const ancestors = leaf.ancestors.map((hash, steps) => `${generationOf(leaf.rev) - steps - 1}-${hash}`);
  const found = [leaf, ...(await Promise.all(ancestors.slice(0, ANCESTORS_CHECKED_MAX).map(stored.replaced)))];
  const statusOf = (held: Leaf | undefined): string => (held ? (held.deleted ? "deleted" : "available") : "missing");
  return [leaf.rev, ...ancestors].map((rev, index) => ({ rev, status: statusOf(found[index]) }));
}
