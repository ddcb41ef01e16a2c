import type { DocumentService } from "@shardfeed/coordinator";
import { ApiError, type DatabaseRecord, isOnPath, type Leaf } from "@shardfeed/core";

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
