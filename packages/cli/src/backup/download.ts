/** Fetches what one run lacks into its draft: each log from its cursor on, and the large attachments. */
import { createHash } from "node:crypto";
import { databasePath, hasStatus, readChunks } from "../client/client.js";
import { parseJson } from "../client/parse-json.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { pluralize } from "../terminal/output.js";
import { inLanes, type Session } from "./session.js";
import { type BatchHeader, inChunks, parseBatchHeader } from "./store/batches.js";
import type { Chain } from "./store/chain.js";
import { attachmentFile, type LogName, logFile, logsOf } from "./store/layout.js";
import type { Head, Manifest, StoredFile } from "./store/manifest.js";
import { writeCompressed } from "./store/write-file.js";

const ATTACHMENT_PIECE_BYTES = 1024 * 1024;

interface Step {
  readonly cursor: unknown;
  readonly done: boolean;
  readonly pending: number;
  readonly entries: number;
  /** Empty if the cursor has not moved. */
  readonly batch: Buffer;
  readonly large: BatchHeader["large"];
}

export class Download {
  readonly #files: StoredFile[] = [];
  readonly #cursors: Manifest["cursors"] = [];
  /** Those that are stored or on their way, by SHA-256. Two ranges may name the same one. */
  readonly #attachments = new Map<string, Promise<void>>();
  /** How much of each range has been read, from 0 to 1. */
  readonly #fractions = new Map<number, number>();
  #entries = 0;

  /** `base` is the chain that the run builds on, and `dir` its draft. */
  constructor(
    private readonly session: Session,
    private readonly head: Head,
    private readonly base: Chain | undefined,
    private readonly dir: string,
  ) {}

  async run(): Promise<Pick<Manifest, "entries" | "cursors" | "files">> {
    // The `_local` documents are read first, so that no replicator's checkpoint is ahead of the documents.
    for (const local of [true, false]) {
      await inLanes(logsOf(this.head.q, local), this.session.stop, async (log, signal) => {
        const file = await writeCompressed(this.dir, logFile(log), this.#batches(log, signal));
        if (file) this.#files.push(file);
      });
    }
    return { entries: this.#entries, cursors: this.#cursors, files: this.#files };
  }

  async *#batches(log: LogName, signal: AbortSignal): AsyncGenerator<Buffer> {
    const { range, local } = log;
    let cursor = this.base?.last.cursors.find((saved) => saved.range === range && saved.local === local)?.cursor;
    let entries = 0;
    for (let done = false; !done; ) {
      // If an attachment fails, the batch is read again too: its document may have replaced it in the meantime.
      const step = await this.session.retry(signal, async () => {
        const read = await this.#readStep(log, cursor, signal);
        for (const [digest, length] of read.large) await this.#ensureAttachment(range, digest, length, signal);
        return read;
      });
      ({ cursor, done } = step);
      entries += step.entries;
      this.#entries += step.entries;
      if (!local) this.#showProgress(range, done ? 1 : entries / Math.max(entries + step.pending, 1));
      if (step.batch.length > 0) yield step.batch;
    }
    this.#cursors.push({ range, local, cursor });
  }

  async #readStep({ range, local }: LogName, cursor: unknown, signal: AbortSignal): Promise<Step> {
    const { name, uuid, q } = this.head;
    const path = `${databasePath(name)}/_backup/${range}`;
    const response = await this.session.client.open("POST", path, { body: { uuid, q, local, cursor }, signal });
    const chunks: Buffer[] = [];
    for await (const chunk of readChunks(response)) chunks.push(chunk);
    const bytes = Buffer.concat(chunks);
    const batchAt = bytes.indexOf("\n") + 1;
    const step = parseJson(bytes.toString("utf8", 0, batchAt)) as Step | undefined;
    const batch = bytes.subarray(batchAt);
    const header = batch.length > 0 ? parseBatchHeader(batch) : { length: 0, large: [] };
    if (step?.cursor && header?.length === batch.length) return { ...step, batch, large: header.large };
    throw new CommandError(EXIT.unavailable, `The answer for range ${range} of ${name} is not a whole batch.`);
  }

  async #ensureAttachment(range: number, digest: string, length: number, signal: AbortSignal): Promise<void> {
    const name = attachmentFile(digest);
    if (this.base?.files.has(name)) return;
    const store = async (): Promise<void> => {
      try {
        const file = await writeCompressed(this.dir, name, this.#readAttachment(range, digest, length, signal));
        if (file) this.#files.push(file);
      } catch (error) {
        this.#attachments.delete(digest);
        throw hasStatus(error, 404) ? new CommandError(EXIT.unavailable, error.message) : error;
      }
    };
    if (!this.#attachments.has(digest)) this.#attachments.set(digest, store());
    await this.#attachments.get(digest);
  }

  async *#readAttachment(range: number, digest: string, length: number, signal: AbortSignal): AsyncGenerator<Buffer> {
    const { name, uuid, q } = this.head;
    const path = `${databasePath(name)}/_backup/${range}/${digest}`;
    const query = { uuid, q: String(q), length: String(length) };
    const response = await this.session.client.open("GET", path, { query, signal });
    const hash = createHash("sha256");
    for await (const piece of inChunks(readChunks(response), ATTACHMENT_PIECE_BYTES)) {
      hash.update(piece);
      yield piece;
    }
    if (hash.digest("hex") === digest) return;
    throw new CommandError(EXIT.unavailable, `The attachment ${digest} of ${name} did not arrive whole.`);
  }

  #showProgress(range: number, fraction: number): void {
    const { name, q } = this.head;
    this.#fractions.set(range, fraction);
    const done = [...this.#fractions.values()].reduce((sum, each) => sum + each, 0);
    this.session.report.progress(`Backing up ${name}`, done, q, pluralize(this.#entries, "change"));
  }
}
