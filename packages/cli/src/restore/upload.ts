/** Sends a chain's batches and attachments to a database that is being restored. */
import { BINARY_TYPE } from "@shardfeed/core/basics";
import { inLanes, type Session } from "../backup/session.js";
import { type Batch, inChunks, readBatches } from "../backup/store/batches.js";
import type { Chain } from "../backup/store/chain.js";
import { DamageError } from "../backup/store/errors.js";
import { attachmentFile, type LogName, logFile, logsOf } from "../backup/store/layout.js";
import { readCompressed } from "../backup/store/read-file.js";
import { hasStatus } from "../client/client.js";
import { pluralize } from "../terminal/output.js";

/** The route takes an attachment in chunks of exactly this size. */
const CHUNK_BYTES = 512 * 1024;
const HEADERS = { "content-type": BINARY_TYPE };

export class Upload {
  #entries = 0;

  /** `path` is the restore's, with its uuid. */
  constructor(
    private readonly session: Session,
    private readonly chain: Chain,
    private readonly db: string,
    private readonly path: string,
  ) {}

  run(): Promise<void> {
    const { q } = this.chain.last.head;
    const logs = [...logsOf(q, false), ...logsOf(q, true)];
    return inLanes(logs, this.session.stop, (log, signal) => this.#sendLog(log, signal));
  }

  async #sendLog(log: LogName, signal: AbortSignal): Promise<void> {
    const sent = new Set<string>();
    // The next batch is read and decompressed while the server stores this one.
    let sending = Promise.resolve();
    try {
      for (const file of this.chain.files.get(logFile(log)) ?? []) {
        for await (const batch of readBatches(file)) {
          await sending;
          sending = this.#sendBatch(log, batch, sent, signal);
          sending.catch(() => {}); // It is awaited once the next batch has been read.
        }
      }
    } finally {
      await sending;
    }
  }

  /** `sent` has the attachments that went with the log's earlier batches. */
  async #sendBatch(log: LogName, batch: Batch, sent: Set<string>, signal: AbortSignal): Promise<void> {
    const { session, chain } = this;
    const path = `${this.path}/${log.range}`;
    const digests = batch.large.map(([digest]) => digest);
    const headers = { ...HEADERS, "content-length": batch.length };
    const parts = { query: { local: String(log.local) }, stream: () => batch.parts, headers, signal };
    const send = async (attachments: readonly string[]): Promise<void> => {
      for (const digest of attachments) await this.#sendAttachment(path, digest, signal);
      await session.retry(signal, () => session.client.json("POST", path, parts));
    };
    await send(digests.filter((digest) => !sent.has(digest))).catch((error) => {
      // A copy drops an attachment that nothing has named for a while, and one that restarted may lack a chunk.
      if (digests.length === 0 || !hasStatus(error, 409)) throw error;
      return send(digests);
    });
    for (const digest of digests) sent.add(digest);
    this.#entries += batch.entries;
    const detail = pluralize(this.#entries, "change");
    session.report.progress(`Restoring ${this.db}`, this.#entries, chain.entries, detail);
  }

  async #sendAttachment(path: string, digest: string, signal: AbortSignal): Promise<void> {
    const { session } = this;
    const [file] = this.chain.files.get(attachmentFile(digest)) ?? [];
    if (!file) throw new DamageError(attachmentFile(digest), "is missing from the manifests");
    let index = 0;
    for await (const body of inChunks(readCompressed(file), CHUNK_BYTES)) {
      const parts = { query: { index: String(index++) }, body, headers: HEADERS, signal };
      await session.retry(signal, () => session.client.json("PUT", `${path}/${digest}`, parts));
    }
  }
}
