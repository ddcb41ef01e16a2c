/** What a pull reads and keeps in a device's PouchDB. */
import type { Leaf, Revision } from "./revision-plan.js";

const CHECKPOINT_ID = "_local/shardfeed-pull";
const RECEIPT_PREFIX = "_local/shardfeed-pull/";

/** The part of a PouchDB database that a pull uses. */
export interface Pouch {
  get(id: string, options: object): Promise<unknown>;
  allDocs(options: object): Promise<{ readonly rows: readonly { readonly id?: string }[] }>;
  bulkDocs(docs: object[], options: object): Promise<readonly object[]>;
}

/** What the feed last said of a document. `gone` means that the user may no longer read it. */
export interface Task {
  readonly id: string;
  readonly kind: "present" | "deleted" | "gone";
  readonly rev?: string | undefined;
}

export interface Checkpoint {
  readonly since: string;
  /** The rows up to `since` that may not have been applied yet. */
  readonly tasks: readonly Task[];
  /** How often the pull has had to start again from zero. */
  readonly round: number;
  /** The last round at whose end the documents that it did not give were removed. */
  readonly sweptRound: number;
}

/** Says that a document came from the server. It tells the server's revisions from the user's once access is lost. */
export interface Receipt {
  readonly revs: readonly string[];
  readonly round: number;
}

export interface DeviceDocument {
  readonly id: string;
  readonly leaves: readonly Leaf[];
  readonly receipt: (Receipt & Revision) | undefined;
}

export class Device {
  /** Saving with this revision fails if another pull has saved meanwhile. */
  #checkpointRev: string | undefined;

  constructor(private readonly pouch: Pouch) {}

  async loadCheckpoint(): Promise<Checkpoint> {
    const stored = await this.#get<Checkpoint & Revision>(CHECKPOINT_ID);
    this.#checkpointRev = stored?._rev;
    const { since = "0", tasks = [], round = 0, sweptRound = 0 } = stored ?? {};
    return { since, tasks, round, sweptRound };
  }

  async saveCheckpoint(checkpoint: Checkpoint): Promise<void> {
    const [saved] = await this.#write([localDocument(CHECKPOINT_ID, this.#checkpointRev, checkpoint)], true);
    this.#checkpointRev = saved?.rev;
  }

  async read(id: string): Promise<DeviceDocument> {
    const found = await this.#get<{ ok?: Leaf }[]>(id, { open_revs: "all", revs: true });
    const leaves = found?.flatMap(({ ok }) => ok ?? []) ?? [];
    return { id, leaves, receipt: await this.#get(RECEIPT_PREFIX + id) };
  }

  async withAttachments({ _id, _rev }: Revision): Promise<unknown> {
    return this.pouch.get(_id, { rev: _rev, attachments: true });
  }

  /** The ids of the documents that are not deleted, a page at a time. */
  async *ids(pageSize: number): AsyncGenerator<string[]> {
    for (let after: string | undefined; ; ) {
      const { rows } = await this.pouch.allDocs({ limit: pageSize, ...(after && { startkey: after }) });
      const ids = rows.flatMap(({ id }) => (id === undefined || id === after ? [] : [id]));
      if (ids.length === 0) return;
      yield ids;
      after = ids.at(-1);
    }
  }

  async saveReceipts(receipts: readonly (readonly [DeviceDocument, Receipt])[]): Promise<void> {
    const docs = receipts.map(([{ id, receipt }, next]) => localDocument(RECEIPT_PREFIX + id, receipt?._rev, next));
    await this.#write(docs, true);
  }

  async store(revisions: readonly Leaf[]): Promise<void> {
    await this.#write([...revisions], false);
  }

  async #write(docs: object[], newEdits: boolean): Promise<readonly { rev?: string }[]> {
    const results = docs.length > 0 ? await this.pouch.bulkDocs(docs, { new_edits: newEdits }) : [];
    const failure = results.find((result) => "error" in result);
    if (failure) throw failure;
    return results;
  }

  async #get<T>(id: string, options: object = {}): Promise<T | undefined> {
    try {
      return (await this.pouch.get(id, options)) as T;
    } catch (error) {
      if ((error as { status?: number }).status === 404) return undefined;
      throw error;
    }
  }
}

function localDocument(id: string, rev: string | undefined, members: object): object {
  return { ...members, _id: id, ...(rev && { _rev: rev }) };
}
