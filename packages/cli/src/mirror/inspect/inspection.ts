/** What `--check` and `--verify` share: they go through each database, write nothing, and count what they find. */
import { isRefusal } from "../../client/client.js";
import { pluralize } from "../../terminal/output.js";
import { type Context, listPairs, type Pair } from "../context.js";
import { SourceMissing } from "../copy/replication.js";
import type { DatabaseInfo } from "../protocol/database.js";
import type { Finding } from "../report.js";

export const PAGE_DOCUMENTS = 500;

export interface Subject extends Pair {
  readonly info: DatabaseInfo;
  readonly find: (finding: Omit<Finding, "db">) => void;
  /** Adds to the count of leaf revisions that have been looked at. */
  readonly count: (leaves: number) => void;
}

export interface Counts {
  databases: number;
  leaves: number;
  problems: number;
  notes: number;
}

export async function inspectEach(context: Context, inspect: (subject: Subject) => Promise<void>): Promise<Counts> {
  const counts = { databases: 0, leaves: 0, problems: 0, notes: 0 };
  const count = (leaves: number): void => {
    counts.leaves += leaves;
    context.report.progress(`${pluralize(counts.leaves, "revision")} read, ${pluralize(counts.problems, "problem")}`);
  };
  for (const pair of await listPairs(context)) {
    const find: Subject["find"] = (finding) => {
      counts[finding.error === undefined ? "notes" : "problems"]++;
      context.report.find({ db: pair.source.name, ...finding });
    };
    try {
      const info = await pair.source.info();
      if (!info) throw new SourceMissing(pair.source.url);
      await inspect({ ...pair, info, find, count });
    } catch (error) {
      if (context.named || !isRefusal(error)) throw error;
      find({ error: error.code || "error", reason: error.message });
    }
    counts.databases++;
  }
  return counts;
}
