/** Finds the revision that a request asks for, among a document's leaves and its recently replaced revisions. */
import { ApiError, type DatabaseRecord, isLocalId, isOnPath, isStub, type Leaf, NOT_WRITABLE } from "@shardfeed/core";
import { type Call, documentsOf } from "../server/call.js";
import type { Options } from "../server/options.js";
import { revOption } from "./ids.js";

export function updateConflict(): ApiError {
  return new ApiError("conflict", "Document update conflict.");
}

export function notWritable(): ApiError {
  return new ApiError(NOT_WRITABLE.error, NOT_WRITABLE.reason);
}

export class StoredDocument {
  readonly readReplaced: (rev: string) => Promise<Leaf | undefined>;

  constructor(
    call: Call,
    db: DatabaseRecord,
    readonly id: string,
    readonly leaves: readonly Leaf[],
  ) {
    this.readReplaced = (rev) => documentsOf(call, db).readReplaced(db, id, rev);
  }

  static async read(call: Call, db: DatabaseRecord, id: string): Promise<StoredDocument> {
    const [leaves = []] = await documentsOf(call, db).read(db, [id]);
    return new StoredDocument(call, db, id, leaves);
  }

  /** The leaves for a request that names no revision. There are none if the document has left the member's channels. */
  get current(): readonly Leaf[] {
    return this.leaves[0] && isStub(this.leaves[0]) ? [] : this.leaves;
  }

  /** Throws `not_found` if the document is missing or deleted. */
  winner(): Leaf {
    const [winner] = this.current;
    if (!winner || winner.deleted) throw new ApiError("not_found", winner ? "deleted" : "missing");
    return winner;
  }

  /** The leaf that an update of `rev` replaces. Throws `conflict` if `rev` is not a leaf. */
  leaf(rev: string): Leaf {
    const found = this.leaves.find((leaf) => leaf.rev === rev);
    if (!found) throw updateConflict();
    if (isStub(found)) throw notWritable();
    return found;
  }

  /** Revision `rev`, or the winner if `rev` is "". With `latest`, the best leaf that descends from `rev`. */
  async revision(rev: string, latest = false): Promise<Leaf> {
    if (!rev) return this.winner();
    const [found] = await this.revisions(rev, latest);
    if (!found) throw new ApiError("not_found", "missing");
    return found;
  }

  /** The revision that a GET asks for with `rev`, `latest` and `deleted`. The last lets a deleted winner be read. */
  async requested(options: Options): Promise<Leaf> {
    const rev = revOption(options);
    const [winner] = this.current;
    if (options.flag("deleted") && !rev && winner && !isLocalId(this.id)) return winner;
    return this.revision(rev, options.flag("latest"));
  }

  /** Revision `rev` if it is still stored. With `latest`, every leaf that descends from it, best first. */
  async revisions(rev: string, latest: boolean): Promise<readonly Leaf[]> {
    const descendants = this.leaves.filter((leaf) => isOnPath(leaf, rev));
    if (latest || descendants.length === 0) return descendants;
    const found = descendants.find((leaf) => leaf.rev === rev) ?? (await this.readReplaced(rev));
    return found ? [found] : [];
  }
}
