/** What the coordinator offers for verifying a database's copies. */
import type { CopyVerdict, DatabaseRecord, Finding } from "@shardfeed/core";

export interface CopyReport {
  readonly node: string;
  readonly status: CopyVerdict;
  /** Why the copy was not checked to the end, or was not repaired. */
  readonly reason?: string;
  /** The copy was damaged and has been rebuilt. `findings` are from before that, and `status` from after. */
  readonly repaired?: boolean;
  readonly findings: readonly Finding[];
  /** How many more findings there were. */
  readonly unlisted: number;
}

/** One of a range's two logs: that of its documents, or that of its `_local` documents. */
export interface LogReport {
  readonly range: string;
  readonly local: boolean;
  /** How many heads were compared. */
  readonly entries: number;
  readonly copies: readonly CopyReport[];
}

export interface VerifyOptions {
  readonly repair: boolean;
  /** Once this is true, the work ends at its next step. A rebuild that has begun goes on. */
  isAbandoned(): boolean;
}

export interface VerifyService {
  /** Fails with `conflict` if a node that holds the database is of a release that cannot verify. */
  checkSupported(db: DatabaseRecord): void;
  verifyRange(db: DatabaseRecord, range: number, options: VerifyOptions): Promise<LogReport[]>;
}
