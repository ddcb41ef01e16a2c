/**
 * Keeps each consumer's progress in each range as a document of a hidden database. A change names the `_rev` that it
 * replaces, so the document's owner settles races between coordinators.
 */
import type { Consumer, DatabaseRecord, Edit, Leaf, ProgressDocument } from "@shardfeed/core";
import { ApiError, CONSUMERS_DATABASE, DEFAULT_Q, mergeDocuments, rangeName } from "@shardfeed/core";
import type { Databases } from "../cluster/databases.js";
import type { DocumentService } from "../service.js";

export interface StoredDocument {
  readonly document: ProgressDocument | undefined;
  /** The live leaves, winner first. A partition can leave more than one. */
  readonly revs: readonly string[];
}

const LISTED_MAX = 10_000;

export function progressId(db: Pick<DatabaseRecord, "uuid" | "q">, consumer: Consumer, range: number): string {
  return `${db.uuid}/${consumer.id}/${rangeName(range, db.q)}`;
}

export function parseProgressId(id: string): { readonly uuid: string; readonly consumerId: string } {
  const [uuid = "", consumerId = ""] = id.split("/");
  return { uuid, consumerId };
}

function edit(id: string, rev: string, document?: ProgressDocument): Edit {
  return { id, rev, ancestors: [], deleted: !document, body: JSON.stringify(document ?? {}), attachments: [] };
}

function toStored(leaves: readonly Leaf[]): StoredDocument {
  const live = leaves.filter(({ deleted }) => !deleted);
  const document = mergeDocuments(live.map(({ body }) => JSON.parse(body) as ProgressDocument));
  return { document, revs: live.map(({ rev }) => rev) };
}

export class ProgressStore {
  constructor(
    private readonly databases: Pick<Databases, "ensureHidden">,
    private readonly documents: Pick<DocumentService, "list" | "read" | "write">,
  ) {}

  database(): Promise<DatabaseRecord> {
    return this.databases.ensureHidden(CONSUMERS_DATABASE, DEFAULT_Q);
  }

  async load(ids: readonly string[]): Promise<StoredDocument[]> {
    return (await this.documents.read(await this.database(), ids)).map(toStored);
  }

  /**
   * Resolves with the new revision, or with undefined if `before` is out of date. After an error, the change may or may
   * not have been stored.
   */
  async save(
    id: string,
    before: Pick<StoredDocument, "revs">,
    document: ProgressDocument,
  ): Promise<string | undefined> {
    const db = await this.database();
    const [winner = "", ...losers] = before.revs;
    const { results, quorum } = await this.documents.write(db, [edit(id, winner, document)], { newEdits: true });
    const [rev] = results;
    if (typeof rev !== "string") {
      if (rev && rev.error !== "conflict") throw new ApiError(rev.error, rev.reason);
      return undefined;
    }
    // A lease that only a minority knows could be granted again on the other side of a partition.
    if (!quorum) throw new ApiError("service_unavailable", "Too few copies can store the consumer's position.");
    if (losers.length > 0)
      await this.#delete(
        db,
        losers.map((loser) => edit(id, loser)),
      );
    return rev;
  }

  /** Yields every id, a page at a time. */
  async *ids(): AsyncIterable<string[]> {
    const db = await this.database();
    const options = { skip: 0, limit: LISTED_MAX, inclusiveEnd: true, descending: false, uncounted: true };
    const idsOnly = { includeDocs: false, conflicts: false, local: false };
    for (let startKey: string | undefined = ""; startKey !== undefined; ) {
      const ids: string[] = [];
      const { pages } = await this.documents.list(db, { ...options, ...idsOnly, startKey });
      for await (const page of pages) ids.push(...page.map(({ id }) => id));
      yield ids;
      startKey = ids.length === LISTED_MAX ? `${ids.at(-1)} ` : undefined;
    }
  }

  async remove(ids: readonly string[]): Promise<void> {
    const stored = await this.load(ids);
    const edits = ids.flatMap((id, index) => stored[index]?.revs.map((rev) => edit(id, rev)) ?? []);
    if (edits.length > 0) await this.#delete(await this.database(), edits);
  }

  async #delete(db: DatabaseRecord, edits: readonly Edit[]): Promise<void> {
    await this.documents.write(db, edits, { newEdits: true });
  }
}
