/** `shardfeed restore`: checks a chain's files, fills a hidden database from them, and makes it visible at the end. */
import { basename } from "node:path";
import { messageOf, OperatorError } from "@shardfeed/core/basics";
import { formatBytes } from "../backup/report.js";
import { inLanes, Session, type SessionOptions } from "../backup/session.js";
import { type Chain, filesOf, readChain, runAt } from "../backup/store/chain.js";
import { inDirectory } from "../backup/store/errors.js";
import { findDatabases } from "../backup/store/layout.js";
import { bytesOf } from "../backup/store/manifest.js";
import { checkChecksum, checkLength } from "../backup/store/read-file.js";
import { databasePath, hasStatus } from "../client/client.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { pluralize } from "../terminal/output.js";
import { Upload } from "./upload.js";

/** A restore that cannot be called off in this time stays hidden, and the next one replaces it. */
const CALL_OFF_SECONDS_MAX = 10;

export interface RestoreOptions extends SessionOptions {
  readonly db?: string;
  readonly as?: string;
  /** In milliseconds since 1970. */
  readonly at?: number;
}

export async function restore(dir: string, options: RestoreOptions): Promise<void> {
  const session = new Session(options);
  const folders = await inDirectory(dir, () =>
    findDatabases(dir, options.db, (message) => session.report.warn(message)),
  );
  if (options.as !== undefined && folders.length > 1) {
    throw new OperatorError(`${dir} holds ${folders.length} databases, so --as needs --db to choose one.`);
  }
  await session.eachDatabase(folders, async (folder) => {
    let name = basename(folder);
    try {
      await inDirectory(folder, async () => {
        const run = await runAt(folder, options.at);
        if (!run) throw new CommandError(EXIT.failed, "No run had finished by then. `backup --check` lists the runs.");
        const chain = await readChain(folder, run);
        name = options.as ?? chain.last.head.name;
        await restoreChain(session, chain, name);
      });
    } catch (error) {
      if (!(error instanceof CommandError)) throw error;
      const exists = "A database has that name, and is never overwritten. Use --as, or delete it first.";
      throw new CommandError(
        error.exitCode,
        `${name} was not restored: ${hasStatus(error, 412) ? exists : error.message}`,
      );
    }
  });
}

async function restoreChain(session: Session, chain: Chain, db: string): Promise<void> {
  const { client, report, stop } = session;
  const { head, cursors, run, finishedAt } = chain.last;
  const files = filesOf(chain);
  const bytes = bytesOf(files);
  files.forEach(checkLength);

  // Ctrl-C does not cut off the first request or the last, so that their outcome is known.
  const begin = `${databasePath(db)}/_restore`;
  const { uuid } = await session.retry(stop, () => client.json<{ uuid: string }>("PUT", begin, { body: head }));
  const path = `${begin}/${uuid}`;
  let isUploaded = false;
  try {
    // Damage is found here in a fraction of the restore's time, and the server is never sent a damaged batch.
    let checked = 0;
    await inLanes(files, stop, async (file) => {
      await checkChecksum(file);
      checked += file.bytes;
      report.progress(`Checking ${db}`, checked, bytes, formatBytes(checked));
    });
    await new Upload(session, chain, db, path).run();
    isUploaded = true;
    await session.retry(stop, () => client.json("POST", path, { body: { cursors, progress: head.progress } }));
  } catch (error) {
    const hadFinished = !(await callOff(session, db, path));
    if (!isUploaded || !hadFinished) throw error;
  }
  report.result(
    `Restored ${db} as of ${finishedAt}: ${pluralize(chain.entries, "change")} from ${pluralize(chain.runs, "run")}.`,
    { db, from: head.name, run, finished_at: finishedAt, runs: chain.runs, changes: chain.entries, bytes },
  );
}

/** Returns false if the restore had in fact finished, and only the answer was lost. */
async function callOff(session: Session, db: string, path: string): Promise<boolean> {
  const attempt = (): Promise<unknown> =>
    session.client.json("DELETE", path, { silenceMs: CALL_OFF_SECONDS_MAX * 1000 });
  try {
    await session.retry(new AbortController().signal, attempt, CALL_OFF_SECONDS_MAX);
  } catch (error) {
    if (hasStatus(error, 409)) return false;
    if (hasStatus(error, 404)) return true;
    const advice = `A half-restored ${db} may remain, which is not served. Restore it again, or delete it.`;
    session.report.warn(`The restore could not be called off: ${messageOf(error)} ${advice}`);
  }
  return true;
}
