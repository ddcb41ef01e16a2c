/** A database's documents as a restricted member sees them. One that they may not read seems never to have existed. */
import type {
  DocumentService,
  ListedDocument,
  Listing,
  ListOptions,
  ReadAccount,
  Service,
} from "@shardfeed/coordinator";
import type { Channels, DatabaseRecord, Leaf, User } from "@shardfeed/core";
import { departedLeaves, isLocalId, mayReadDocument, renderDocument, shownRevision } from "@shardfeed/core";
import { ownLocalRange, shownIdOf, storedIdOf } from "./local-ids.js";
import { listChannels } from "./member-listing.js";

export type ReadableDocuments = Pick<DocumentService, "read" | "readEach" | "readReplaced" | "readAttachment" | "list">;

export class MemberDocuments implements ReadableDocuments {
  /** An attachment can be named only by a revision that has been read. */
  readonly readAttachment: DocumentService["readAttachment"];
  readonly #documents: DocumentService;

  constructor(
    private readonly service: Service,
    private readonly user: User,
    private readonly currentChannels: () => Promise<Channels>,
  ) {
    this.#documents = service.documents;
    this.readAttachment = (...request) => service.documents.readAttachment(...request);
  }

  async read(db: DatabaseRecord, ids: readonly string[]): Promise<(readonly Leaf[])[]> {
    const trees = await this.#documents.read(db, this.#storedIds(ids));
    for (const [index, leaves] of trees.entries()) trees[index] = await this.#show(db, ids[index] as string, leaves);
    return trees;
  }

  async *readEach(db: DatabaseRecord, ids: readonly string[], account: ReadAccount): AsyncIterable<readonly Leaf[]> {
    let index = 0;
    for await (const leaves of this.#documents.readEach(db, this.#storedIds(ids), account))
      yield await this.#show(db, ids[index++] as string, leaves);
  }

  async readReplaced(db: DatabaseRecord, id: string, rev: string): Promise<Leaf | undefined> {
    const [leaves = []] = isLocalId(id) ? [] : await this.#documents.read(db, [id]);
    const channels = await this.currentChannels();
    if (!mayReadDocument(id, leaves, channels)) return undefined;
    const leaf = await this.#documents.readReplaced(db, id, rev);
    return leaf && shownRevision(id, leaf, channels);
  }

  async list(db: DatabaseRecord, options: ListOptions, account?: ReadAccount): Promise<Listing> {
    if (options.local) return this.#listLocal(db, options, account);
    const { service, currentChannels } = this;
    const listing = await listChannels({ service, db, currentChannels, account }, options);
    return options.includeDocs ? { ...listing, pages: this.#withDocuments(db, listing, options, account) } : listing;
  }

  #storedIds(ids: readonly string[]): string[] {
    return ids.map((id) => storedIdOf(this.user, id));
  }

  async #show(db: DatabaseRecord, id: string, leaves: readonly Leaf[]): Promise<readonly Leaf[]> {
    if (leaves.length === 0 || isLocalId(id)) return leaves;
    const channels = await this.currentChannels();
    if (mayReadDocument(id, leaves, channels)) return leaves.map((leaf) => shownRevision(id, leaf, channels));
    return departedLeaves(leaves, await this.#documents.readDepartures(db, id, [...channels]));
  }

  /** A document may have left the member's channels since it was listed, so each is judged again as it is read. */
  async *#withDocuments(
    db: DatabaseRecord,
    { pages }: Listing,
    { conflicts }: ListOptions,
    account: ReadAccount | undefined,
  ): AsyncIterable<ListedDocument[]> {
    for await (const page of pages) {
      const ids = page.map(({ id }) => id);
      let index = 0;
      for await (const leaves of account ? this.#documents.readEach(db, ids, account) : await this.read(db, ids)) {
        const id = ids[index++] as string;
        const [winner, ...others] = leaves;
        if (!winner || winner.deleted || !mayReadDocument(id, leaves, await this.currentChannels())) continue;
        const losers = conflicts ? others.flatMap(({ rev, deleted }) => (deleted ? [] : [rev])) : [];
        yield [
          { id, rev: winner.rev, doc: renderDocument(id, winner, losers.length > 0 ? { _conflicts: losers } : {}) },
        ];
      }
    }
  }

  async #listLocal(db: DatabaseRecord, options: ListOptions, account: ReadAccount | undefined): Promise<Listing> {
    const { user } = this;
    const { pages } = await this.#documents.list(db, ownLocalRange(user, options), account);
    const show = ({ id: storedId, rev, doc }: ListedDocument): ListedDocument => {
      const id = shownIdOf(user, storedId);
      return { id, rev, doc: doc?.replace(JSON.stringify(storedId), () => JSON.stringify(id)) };
    };
    async function* shown(): AsyncIterable<ListedDocument[]> {
      for await (const page of pages) yield page.map(show);
    }
    return { total: null, offset: null, pages: shown() };
  }
}
