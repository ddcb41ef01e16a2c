/** `shardfeed backup`: adds a run to each database's chain, or starts a new chain where the last cannot go on. */
import { join } from "node:path";
import { OperatorError } from "@shardfeed/core/basics";
import { databasePath, HttpError, hasStatus } from "../client/client.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { pluralize } from "../terminal/output.js";
import { Download } from "./download.js";
import { formatBytes } from "./report.js";
import { Session, type SessionOptions } from "./session.js";
import { type Chain, filesOf, readChain } from "./store/chain.js";
import { Draft } from "./store/draft.js";
import { DamageError, inDirectory } from "./store/errors.js";
import { databaseFolder, listRuns, nextRunName } from "./store/layout.js";
import { bytesOf, type Head, type Manifest } from "./store/manifest.js";
import { prune } from "./store/prune.js";
import { checkLength } from "./store/read-file.js";

/** Each run reads its chain's manifests, and a restore replays every run, so no chain grows without end. */
const CHAIN_RUNS_MAX = 1000;
/** A trim, a rollback or a split can overtake a full run too, which then starts again. */
const ATTEMPTS_MAX = 4;
const SPLIT_CAUSE = "Its number of ranges has changed.";

export interface BackupOptions extends SessionOptions {
  readonly keep?: number;
  readonly full?: boolean;
}

/** Without `db`, backs up every database. */
export async function backup(db: string | undefined, dir: string, options: BackupOptions): Promise<void> {
  const session = new Session(options);
  const { client, report, stop: signal } = session;
  const names = db ? [db] : await session.retry(signal, () => client.json<string[]>("GET", "/_all_dbs", { signal }));
  if (names.length === 0) report.warn("The server has no databases.");
  await session.eachDatabase(names, async (name) => {
    const folder = join(dir, databaseFolder(name));
    try {
      await inDirectory(folder, () => backUpDatabase(session, name, folder, options));
    } catch (error) {
      if (!db && hasStatus(error, 404)) return report.warn(`${name} was deleted during the backup, and is left out.`);
      if (!(error instanceof CommandError)) throw error;
      throw new CommandError(error.exitCode, `${name} was not backed up: ${error.message}`);
    }
  });
}

async function backUpDatabase(session: Session, db: string, folder: string, options: BackupOptions): Promise<void> {
  // The server is asked first, so that a wrong name or password makes no directory.
  const head = await readHead(session, db);
  const draft = await Draft.open(folder);
  const manifest = await writeRun(session, head, folder, draft, options)
    .catch((error) => {
      throw draft.lost ? new OperatorError(`${draft.path} was removed, perhaps by another backup.`) : error;
    })
    .finally(() => draft.close());
  const { run, finishedAt, entries } = manifest;
  const pruning = options.keep === undefined ? Promise.resolve(0) : prune(folder, run, options.keep);
  const removed = await pruning.catch((error) => {
    session.report.warn(`The old runs of ${db} were not removed: ${error.message}`);
    return 0;
  });
  const full = !manifest.previous;
  const bytes = bytesOf(manifest.files);
  session.report.result(
    `Backed up ${db} to ${join(folder, run)}: ${full ? "full" : "incremental"}, ${pluralize(entries, "change")}, ` +
      `${formatBytes(bytes)}.${removed > 0 ? ` Removed ${pluralize(removed, "old run")}.` : ""}`,
    { db, run, full, finished_at: finishedAt, changes: entries, bytes, removed },
  );
}

async function writeRun(
  session: Session,
  head: Head,
  folder: string,
  draft: Draft,
  { full, keep = CHAIN_RUNS_MAX }: BackupOptions,
): Promise<Manifest> {
  const startAnew = (cause: string): undefined =>
    void session.report.warn(`Starting a new chain for ${head.name}: ${cause}`);
  const newest = (await listRuns(folder)).at(-1);
  const run = nextRunName(Date.now(), newest);
  const found = newest === undefined || full ? undefined : await findBase(folder, newest, head);
  let base = typeof found === "string" ? startAnew(found) : found;
  if (base && base.runs >= Math.min(keep, CHAIN_RUNS_MAX)) base = undefined;

  for (let attempt = 1; ; attempt++) {
    try {
      const content = await new Download(session, head, base, draft.path).run();
      const previous = base && { run: base.last.run, sha256: base.last.sha256 };
      const finishedAt = new Date().toISOString();
      const manifest = { run, chain: base?.last.chain ?? run, previous, follows: newest, finishedAt, head, ...content };
      await draft.commit(manifest);
      return manifest;
    } catch (error) {
      const endsChain = error instanceof HttpError && ["since_trimmed", "rolled_back", "conflict"].includes(error.code);
      if (!endsChain || attempt === ATTEMPTS_MAX) throw error;
      const { q } = head;
      // After a rollback, the consumers' progress in the old head may name writes that are gone.
      head = await readHead(session, head.name);
      if (error.code === "conflict" && head.q === q) throw error;
      base = startAnew(head.q === q ? error.message : SPLIT_CAUSE);
      await draft.clear();
    }
  }
}

/** The chain that ends with `newest`, or why no run can build on it. */
async function findBase(folder: string, newest: string, head: Head): Promise<Chain | string> {
  try {
    const chain = await readChain(folder, newest);
    if (chain.last.head.uuid !== head.uuid) return "The last run is of another database that had this name.";
    if (chain.last.head.q !== head.q) return SPLIT_CAUSE;
    filesOf(chain).forEach(checkLength);
    return chain;
  } catch (error) {
    if (error instanceof DamageError) return error.message;
    throw error;
  }
}

async function readHead(session: Session, db: string): Promise<Head> {
  const { client, stop: signal } = session;
  const path = `${databasePath(db)}/_backup`;
  const head = await session.retry(signal, () => client.json<Head | null>("GET", path, { signal }));
  if (head?.name === db && typeof head.uuid === "string" && head.q >= 1) return head;
  throw new CommandError(EXIT.failed, "The server does not answer as Shardfeed does.");
}
