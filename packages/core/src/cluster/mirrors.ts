/** The reports that running mirrors send to their target, and the lag that follows from one. */
import { badRequest } from "../errors.js";
import { LIMITS } from "../limits.js";
import { isCount, parseObject } from "../text/values.js";

/** Begins the id of the document in which a mirror keeps its position. */
export const MIRROR_CHECKPOINT_PREFIX = "_local/shardfeed-mirror-";
/** A mirror reports at least this often. */
export const MIRROR_REPORT_SECONDS = 5;
/** A mirror that has missed this many reports is taken to have stopped. */
const REPORTS_MISSED_MAX = 3;

export interface MirrorReport {
  /** The source's URL, without credentials. */
  readonly source: string;
  /** The target database, or null for a mirror of every database. */
  readonly database: string | null;
  readonly databases: number;
  /** Rows of the source's feeds that are still to be copied. */
  readonly pending: number;
  /** Revisions that could not be copied. */
  readonly refused: number;
  /** How long ago the target last had everything. */
  readonly lag_seconds: number;
}

export interface StoredMirrorReport extends MirrorReport {
  /** In milliseconds since 1970, by the cluster's clock. */
  readonly reported_at: number;
}

export interface MirrorStatus extends StoredMirrorReport {
  readonly id: string;
  readonly running: boolean;
}

export function parseMirrorReport(text: string): MirrorReport {
  const { source, database, databases, pending, refused, lag_seconds } = parseObject(text, "The report");
  if (typeof source !== "string" || (typeof database !== "string" && database !== null)) {
    throw badRequest("`source` must be a string, and `database` a string or null.");
  }
  if (!isCount(databases) || !isCount(pending) || !isCount(refused)) {
    throw badRequest("`databases`, `pending` and `refused` must be whole numbers.");
  }
  if (typeof lag_seconds !== "number" || !(lag_seconds >= 0 && lag_seconds <= Number.MAX_SAFE_INTEGER)) {
    throw badRequest("`lag_seconds` must be a number, and not below 0.");
  }
  return { source, database, databases, pending, refused, lag_seconds };
}

/** A mirror that has died reports nothing, so its silence counts as lag. Returns undefined once it is long forgotten. */
export function mirrorStatus(id: string, report: StoredMirrorReport, date: number): MirrorStatus | undefined {
  const silentSeconds = Math.max(Math.round((date - report.reported_at) / 1000), 0);
  if (silentSeconds > LIMITS.mirrorSilenceSecondsMax) return undefined;
  const running = silentSeconds <= MIRROR_REPORT_SECONDS * REPORTS_MISSED_MAX;
  return { id, ...report, lag_seconds: report.lag_seconds + (running ? 0 : silentSeconds), running };
}
