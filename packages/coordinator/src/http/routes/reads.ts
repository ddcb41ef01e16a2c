/** Reading one document. */
import {
  ApiError,
  type DatabaseRecord,
  generationOf,
  isLocalId,
  isOnPath,
  type Leaf,
  LIMITS,
  parseRev,
  renderDocument,
  stringOf,
} from "@shardfeed/core";
import type { DocumentService } from "../../service.js";
import type { Options } from "../options.js";
import { sendJsonText } from "../reply.js";
import { acceptsByName, historyOf, RevisionReply, type Showing } from "../revision-reply.js";
import { type Call, databaseOf } from "../route.js";
import { documentIdOf, etagOf } from "./naming.js";

/** `revs_info` asks a node about each ancestor, so it asks about only the nearest. */
const ANCESTORS_CHECKED_MAX = 16;

/** A document's leaves, and the way to the revisions that they replaced. */
export class StoredDocument {
  readonly replaced: (rev: string) => Promise<Leaf | undefined>;

  constructor(
    documents: DocumentService,
    db: DatabaseRecord,
    id: string,
    readonly leaves: readonly Leaf[],
  ) {
    this.replaced = (rev) => documents.readReplaced(db, id, rev);
  }

  static async read(documents: DocumentService, db: DatabaseRecord, id: string): Promise<StoredDocument> {
    const [leaves = []] = await documents.read(db, [id]);
    return new StoredDocument(documents, db, id, leaves);
  }

  /** Fails with `not_found` unless the winner is live. */
  winner(): Leaf {
    const [winner] = this.leaves;
    if (!winner || winner.deleted) throw new ApiError("not_found", winner ? "deleted" : "missing");
    return winner;
  }

  /** The winner if `rev` is "". With `latest`, the best leaf that descends from `rev`. */
  async revision(rev: string, latest = false): Promise<Leaf> {
    if (!rev) return this.winner();
    const [found] = await this.revisions(rev, latest);
    if (!found) throw new ApiError("not_found", "missing");
    return found;
  }

  /** `rev` if it is held. With `latest`, every leaf that descends from it, best first. */
  async revisions(rev: string, latest: boolean): Promise<readonly Leaf[]> {
    const descendants = this.leaves.filter((leaf) => isOnPath(leaf, rev));
    if (latest || descendants.length === 0) return descendants;
    const found = descendants.find((leaf) => leaf.rev === rev) ?? (await this.replaced(rev));
    return found ? [found] : [];
  }
}

/** The revisions in a list of JSON texts, each once. */
export function parseRevs(subject: string, items: readonly string[]): string[] {
  const texts = items.map(stringOf);
  if (texts.every((text) => text !== undefined)) return [...new Set(texts.map(parseRev))];
  throw new ApiError("bad_request", `${subject} must be an array of revisions, which are strings.`);
}

function revsOption(options: Options, name: string): string[] | undefined {
  const items = options.list(name, LIMITS.revsAskedMax);
  return items && parseRevs(`\`${name}\``, items);
}

export function showingOf(options: Options): Showing {
  // Attachments are stored plain, so this adds nothing.
  options.flag("att_encoding_info");
  const attsSince = revsOption(options, "atts_since");
  return { attsSince: attsSince ?? (options.flag("attachments") ? [] : undefined) };
}

export async function getDocument(call: Call): Promise<void> {
  const { site, req, res, options } = call;
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  if (options.flag("local_seq")) options.refuse("local_seq");
  const rev = options.text("rev");
  const showing = showingOf(options);
  const stored = await StoredDocument.read(site.service.documents, db, id);
  if (options.text("open_revs") !== undefined) return sendOpenRevs(call, db, id, stored, showing);
  const leaf = await stored.revision(rev === undefined ? "" : parseRev(rev), options.flag("latest"));
  const special = isLocalId(id) ? {} : await specialMembers(stored, leaf, options);
  // Conflicts, and the body of a local document, can change while the revision stays the same.
  const headers = isLocalId(id) || Object.keys(special).length > 0 ? undefined : { ETag: etagOf(leaf.rev) };
  if (headers && req.headers["if-none-match"]?.includes(headers.ETag)) res.writeHead(304, headers).end();
  else if (showing.attsSince && leaf.attachments.length > 0) {
    const reply = new RevisionReply(call, db, acceptsByName(req, "multipart/related") ? "related" : "json", headers);
    await reply.sendOnly({ id, leaf, special, ...showing });
  } else sendJsonText(res, 200, renderDocument(id, leaf, special), headers);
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
