/** Pulls a member's documents into a PouchDB, and removes those that the member may no longer read. */
import { type Checkpoint, Device, type DeviceDocument, type Pouch, type Receipt, type Task } from "./device.js";
import { RollbackError, ShardfeedError } from "./errors.js";
import { type Change, Feed } from "./feed.js";
import { RetryBudget, type RetryOptions } from "./retry.js";
import { hide, isHidden, isReadable, isStandIn, type Leaf, planUpdate, type Revision } from "./revision-plan.js";
import { pathSegment, type Transport } from "./transport.js";

const BATCH_ROWS = 100;

export interface PullOptions<Doc = Record<string, unknown>> extends RetryOptions {
  /** With false, the pull ends when it has caught up. */
  readonly follow?: boolean | undefined;
  /**
   * Is awaited with each edit that the server is not known to have, before it is removed with its document. Without
   * this option, such an edit stays on the device.
   */
  readonly onUnsentEdit?: ((doc: Doc & Revision) => unknown) | undefined;
  /** Ends the pull, without an error. */
  readonly signal?: AbortSignal | undefined;
}

export async function pull<Doc>(
  transport: Transport,
  db: string,
  pouch: Pouch,
  options: PullOptions<Doc>,
): Promise<void> {
  const device = new Device(pouch);
  await new Pull(transport, db, device, options, await device.loadCheckpoint()).run();
}

class Pull<Doc> {
  constructor(
    private readonly transport: Transport,
    private readonly db: string,
    private readonly device: Device,
    private readonly options: PullOptions<Doc>,
    private checkpoint: Checkpoint,
  ) {}

  async run(): Promise<void> {
    const { follow = true, signal } = this.options;
    for (let hasAnswered = false; !signal?.aborted; hasAnswered = true) {
      try {
        await this.#read(false, hasAnswered);
        if (signal?.aborted) return;
        await this.#sweep();
        if (follow) await this.#read(true, true);
        return;
      } catch (error) {
        if (signal?.aborted) return;
        const isTrimmed = error instanceof ShardfeedError && error.code === "since_trimmed";
        if (!isTrimmed && !(error instanceof RollbackError)) throw error;
        await this.#save({ since: "0", tasks: [], round: this.checkpoint.round + 1 });
      }
    }
  }

  async #read(follow: boolean, hasAnswered: boolean): Promise<void> {
    const { retryForSeconds, onOutage, signal } = this.options;
    const retry = { retryForSeconds, onOutage, waitForServer: hasAnswered || this.options.waitForServer };
    // A token in each heartbeat would make every idle device scan the ranges that other users have written to.
    const options = { ...retry, signal, follow, since: this.checkpoint.since, revocations: true, heartbeatSeq: false };
    for await (const { lines, seq } of new Feed(this.transport, this.db, options).pages()) {
      const rows = lines.map((line) => this.transport.parse<Change>(line));
      while (rows.length > BATCH_ROWS) {
        const batch = rows.splice(0, BATCH_ROWS);
        await this.#apply(batch, (batch.at(-1) as Change).seq);
      }
      await this.#apply(rows, seq);
    }
  }

  /**
   * The token is saved first, with the rows. An older one would not do after a crash: if the user's channels had
   * changed back meanwhile, the server would see nothing to undo.
   */
  async #apply(rows: readonly Change[], since: string): Promise<void> {
    const tasks = [...new Map([...this.checkpoint.tasks, ...rows.map(taskOf)].map((task) => [task.id, task])).values()];
    if (rows.length > 0 || since !== this.checkpoint.since) await this.#save({ since, tasks });
    await this.#remove(tasks.filter(({ kind }) => kind !== "present"));
    const waiting = await this.#update(tasks.filter(({ kind }) => kind === "present"));
    if (waiting.length < tasks.length) await this.#save({ tasks: waiting });
  }

  /**
   * Resolves with the tasks whose documents the server would not give. Each waits for the row that says why, or for
   * access to return, which brings no row if the feed never saw it go.
   */
  async #update(tasks: readonly Task[]): Promise<Task[]> {
    const fetched = await this.#fetch(tasks, false);
    const waiting: Task[] = [];
    const receipts: [DeviceDocument, Receipt][] = [];
    const writes: Leaf[] = [];
    const storeAll = async (): Promise<void> => {
      await this.device.saveReceipts(receipts.splice(0));
      await this.device.store(writes.splice(0));
    };
    for (const [index, task] of tasks.entries()) {
      const own = await this.device.read(task.id);
      let server = fetched[index] ?? [];
      const needsData = lacksAttachments(own.leaves, planUpdate(server, own.leaves));
      if (needsData) [server = []] = await this.#fetch([task], true);
      if (!server.some(isReadable)) {
        waiting.push(task);
        continue;
      }
      // The receipt is saved before the revisions, so it must also cover the leaves that those will replace.
      const earlier = own.leaves.filter(({ _rev }) => own.receipt?.revs.includes(_rev));
      const revs = [...new Set([...server, ...earlier].map(({ _rev }) => _rev))];
      receipts.push([own, { revs, round: this.checkpoint.round }]);
      writes.push(...planUpdate(server, own.leaves));
      // Attachments may be large, so only one document's are held at a time.
      if (needsData) await storeAll();
    }
    await storeAll();
    return waiting;
  }

  async #remove(tasks: readonly Task[]): Promise<void> {
    const { onUnsentEdit } = this.options;
    const tombstones: Leaf[] = [];
    for (const { id, kind, rev } of tasks) {
      const { leaves, receipt } = await this.device.read(id);
      // Deleted leaves of a lost document are hidden too, or a push would offer them and be denied.
      const shown = leaves.filter((leaf) => (kind === "gone" ? !isHidden(leaf) : !leaf._deleted));
      const doubtful = shown.filter(
        (leaf) => !isStandIn(leaf) && leaf._rev !== rev && !receipt?.revs.includes(leaf._rev),
      );
      const unsent = await this.#unknownToServer(id, doubtful);
      for (const leaf of shown) {
        if (unsent.includes(leaf._rev)) {
          // An edit outlives a deletion, as in any replication, and the push will send it.
          if (kind === "deleted" || !onUnsentEdit) continue;
          await onUnsentEdit((await this.device.withAttachments(leaf)) as Doc & Revision);
        }
        tombstones.push(hide(leaf));
      }
    }
    await this.device.store(tombstones);
  }

  /** After a new start from zero, removes the server's documents that the feed has not given again. */
  async #sweep(): Promise<void> {
    const { round, sweptRound } = this.checkpoint;
    if (sweptRound === round) return;
    for await (const ids of this.device.ids(BATCH_ROWS)) {
      const docs = await Promise.all(ids.map((id) => this.device.read(id)));
      const left = docs.filter(({ receipt }) => receipt && receipt.round !== round);
      await this.#remove(left.map(({ id }) => ({ id, kind: "gone" })));
    }
    await this.#save({ sweptRound: round });
  }

  /** The present leaves of each document. There are none if the user may not read it. */
  async #fetch(tasks: readonly Task[], attachments: boolean): Promise<Leaf[][]> {
    if (tasks.length === 0) return [];
    const body = { docs: tasks.map(({ id }) => ({ id })) };
    const query = { revs: "true", attachments: String(attachments) };
    const { results } = await this.#post<{ results: { docs: { ok?: Leaf }[] }[] }>("_bulk_get", body, query);
    return results.map(({ docs }) => docs.flatMap(({ ok }) => ok ?? []));
  }

  async #unknownToServer(id: string, leaves: readonly Leaf[]): Promise<readonly string[]> {
    if (leaves.length === 0) return [];
    const body = { [id]: leaves.map(({ _rev }) => _rev) };
    return Object.values(await this.#post<Record<string, { missing: string[] }>>("_revs_diff", body))[0]?.missing ?? [];
  }

  async #post<T>(route: string, body: object, query: Record<string, string> = {}): Promise<T> {
    const { signal } = this.options;
    const retries = new RetryBudget({ ...this.options, waitForServer: true });
    for (;;) {
      try {
        return await this.transport.json<T>("POST", `${pathSegment(this.db)}/${route}`, { body, query, signal });
      } catch (error) {
        if (signal?.aborted) throw error;
        await retries.waitToRetry(error, signal);
      }
    }
  }

  async #save(changes: Partial<Checkpoint>): Promise<void> {
    this.checkpoint = { ...this.checkpoint, ...changes };
    await this.device.saveCheckpoint(this.checkpoint);
  }
}

function taskOf({ id, changes, deleted, removed, revoked }: Change): Task {
  const rev = changes[0]?.rev;
  if (deleted && !revoked) return { id, rev, kind: "deleted" };
  return { id, rev, kind: revoked || removed ? "gone" : "present" };
}

/** PouchDB finds a stub's bytes by their digest, so those that a leaf on the device has need not be fetched. */
function lacksAttachments(own: readonly Leaf[], wanted: readonly Leaf[]): boolean {
  const digestsOf = (leaves: readonly Leaf[]): (string | undefined)[] =>
    leaves.flatMap(({ _attachments = {} }) => Object.values(_attachments).map(({ digest }) => digest));
  const held = new Set(digestsOf(own));
  return digestsOf(wanted).some((digest) => !held.has(digest));
}
