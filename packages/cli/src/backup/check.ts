/** `shardfeed backup --check`: reads every run through without a server, and says which can be restored. */
import { createHash } from "node:crypto";
import { basename, dirname, join } from "node:path";
import { CommandError, EXIT } from "../terminal/exit.js";
import { pluralize } from "../terminal/output.js";
import { formatBytes, Report } from "./report.js";
import { inLanes } from "./session.js";
import { readBatches } from "./store/batches.js";
import { type LocatedFile, locate, readPrevious } from "./store/chain.js";
import { DamageError, inDirectory } from "./store/errors.js";
import { attachmentFile, findDatabases, isAttachmentFile, listRuns } from "./store/layout.js";
import { bytesOf, readManifest } from "./store/manifest.js";
import { checkLength, readCompressed } from "./store/read-file.js";

export function check(db: string | undefined, dir: string, options: { readonly json?: boolean }): Promise<void> {
  return inDirectory(dir, async () => {
    const report = new Report(options);
    let damaged = 0;
    for (const folder of await findDatabases(dir, db, (message) => report.warn(message))) {
      const checker = new FolderCheck(folder, report);
      for (const run of await listRuns(folder)) if (!(await checker.check(run))) damaged++;
    }
    if (damaged > 0) throw new CommandError(EXIT.problemsFound, `${pluralize(damaged, "run")} cannot be restored.`);
  });
}

/** Checks the runs of one database, which must be given oldest first. */
class FolderCheck {
  readonly #restorable = new Set<string>();
  /** The names of the files in the chain so far. */
  readonly #held = new Set<string>();

  constructor(
    private readonly folder: string,
    private readonly report: Report,
  ) {}

  /** Prints a line for the run, and returns whether it can be restored. */
  async check(run: string): Promise<boolean> {
    const { folder, report } = this;
    const problems: string[] = [];
    const note = (error: unknown): undefined => {
      if (!(error instanceof DamageError)) throw error;
      problems.push(error.message);
    };
    const manifest = await readManifest(folder, run).catch(note);
    if (!manifest) {
      report.result(`${basename(folder)}: ${problems.join(" ")}`, { db: basename(folder), run, ok: false, problems });
      return false;
    }
    const { head, finishedAt, entries } = manifest;
    const previous = await readPrevious(folder, manifest).catch(note);
    if (previous && !this.#restorable.has(previous.run)) problems.push(`It builds on ${join(folder, previous.run)}.`);
    const isBaseSound = problems.length === 0;
    if (!manifest.previous) this.#held.clear();
    for (const { name } of manifest.files) this.#held.add(name);

    const bytes = bytesOf(manifest.files);
    let read = 0;
    await inLanes(locate(folder, manifest), new AbortController().signal, async (file) => {
      await this.#readThrough(file, isBaseSound).catch(note);
      read += file.bytes;
      report.progress(`Checking ${head.name}`, read, bytes, `run ${run}`);
    });

    const ok = problems.length === 0;
    const full = !manifest.previous;
    if (ok) this.#restorable.add(run);
    report.result(
      `${head.name} at ${finishedAt}: ${full ? "full" : "incremental"}, ${pluralize(entries, "change")}, ` +
        `${formatBytes(bytes)}, ${ok ? "ok" : `cannot be restored. ${problems.join(" ")}`}`,
      { db: head.name, run, full, finished_at: finishedAt, changes: entries, bytes, ok, problems },
    );
    return ok;
  }

  async #readThrough(file: LocatedFile, isBaseSound: boolean): Promise<void> {
    checkLength(file);
    if (isAttachmentFile(file.name)) {
      const hash = createHash("sha256");
      for await (const chunk of readCompressed(file)) hash.update(chunk);
      if (attachmentFile(hash.digest("hex")) !== file.name) throw new DamageError(file.path, "is another attachment");
      return;
    }
    for await (const { large } of readBatches(file)) {
      const lacking = large.map(([digest]) => attachmentFile(digest)).find((name) => !this.#held.has(name));
      if (lacking && isBaseSound) throw new DamageError(join(dirname(file.path), lacking), "is missing");
    }
  }
}
