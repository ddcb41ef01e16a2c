/** Reading one document. */
import {
  ApiError,
  type DatabaseRecord,
  generationOf,
  hashOf,
  isLocalId,
  isOnPath,
  type Leaf,
  parseRev,
  renderDocument,
} from "@shardfeed/core";
import type { DocumentService } from "../../service.js";
import type { Options } from "../options.js";
import { sendJsonText } from "../reply.js";
import { type Call, databaseOf } from "../route.js";
import { documentIdOf, etagOf } from "./naming.js";

/** `revs_info` asks a node about each ancestor, so it asks about only the nearest. */
const ANCESTORS_CHECKED_MAX = 16;

/** A document's leaves, and the way to the revisions that they replaced. */
export class StoredDocument {
  private constructor(
    readonly leaves: readonly Leaf[],
    readonly replaced: (rev: string) => Promise<Leaf | undefined>,
  ) {}

  static async read(documents: DocumentService, db: DatabaseRecord, id: string): Promise<StoredDocument> {
    const [leaves = []] = await documents.read(db, [id]);
    return new StoredDocument(leaves, (rev) => documents.readReplaced(db, id, rev));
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
    const descendant = this.leaves.find((leaf) => isOnPath(leaf, rev));
    const found = descendant && (latest || descendant.rev === rev ? descendant : await this.replaced(rev));
    if (!found) throw new ApiError("not_found", "missing");
    return found;
  }
}

export async function getDocument(call: Call): Promise<void> {
  const { site, req, res, options } = call;
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  options.refuse("open_revs");
  if (options.flag("local_seq")) options.refuse("local_seq");
  const rev = options.text("rev");
  const stored = await StoredDocument.read(site.service.documents, db, id);
  const leaf = await stored.revision(rev === undefined ? "" : parseRev(rev), options.flag("latest"));
  const special = isLocalId(id) ? {} : await specialMembers(stored, leaf, options);
  // Conflicts, and the body of a local document, can change while the revision stays the same.
  if (isLocalId(id) || Object.keys(special).length > 0) {
    sendJsonText(res, 200, renderDocument(id, leaf, special));
    return;
  }
  const headers = { ETag: etagOf(leaf.rev) };
  if (req.headers["if-none-match"]?.includes(headers.ETag)) res.writeHead(304, headers).end();
  else sendJsonText(res, 200, renderDocument(id, leaf), headers);
}

async function specialMembers(stored: StoredDocument, leaf: Leaf, options: Options): Promise<Record<string, unknown>> {
  const meta = options.flag("meta");
  const special: Record<string, unknown> = {};
  const addOthers = (name: string, deleted: boolean): void => {
    const revs = stored.leaves.filter((other) => other !== leaf && other.deleted === deleted).map(({ rev }) => rev);
    // Undefined is not rendered, but still shows that the answer depends on more than the revision.
    special[name] = revs.length > 0 ? revs : undefined;
  };
  if (options.flag("revs")) {
    special._revisions = { start: generationOf(leaf.rev), ids: [hashOf(leaf.rev), ...leaf.ancestors] };
  }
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
