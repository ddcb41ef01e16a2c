/** `--keep`: removes the chains that none of the newest runs needs. */
import { filesOf, readChain } from "./chain.js";
import { removeDirectory } from "./draft.js";
import { DamageError } from "./errors.js";
import { listRuns } from "./layout.js";
import { checkLength } from "./read-file.js";

/**
 * Keeps `newest`, the runs before it that make up `keep`, and all that those build on. A run that has lost a file does
 * not count, so that it never takes the place of a good one. Returns how many runs were removed.
 */
export async function prune(folder: string, newest: string, keep: number): Promise<number> {
  let older = (await listRuns(folder)).filter((run) => run <= newest);
  for (let kept = 0; kept < keep; ) {
    const run = older.pop();
    if (run === undefined) return 0;
    try {
      const chain = await readChain(folder, run);
      filesOf(chain).forEach(checkLength);
      kept += chain.runs;
      older = older.filter((other) => other < chain.last.chain);
    } catch (error) {
      if (!(error instanceof DamageError)) throw error;
    }
  }
  // The newest goes first, so that those which a crash leaves can still be restored.
  for (const run of older.reverse()) await removeDirectory(folder, run);
  return older.length;
}
