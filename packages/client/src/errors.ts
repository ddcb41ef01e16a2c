/** The errors that the client throws, and the one that a handler throws to say that its sink is down. */
import { excerpt, parseJson } from "./text.js";

const TRANSIENT_STATUSES = [429, 502, 503, 504];

interface ErrorDetails {
  readonly status?: number | undefined;
  readonly transient?: boolean;
  readonly retryAfterMs?: number | undefined;
  readonly cause?: unknown;
}

export class ShardfeedError extends Error {
  override name = "ShardfeedError";
  /** The HTTP status, if the server answered with an error. */
  readonly status: number | undefined;
  /** Whether the same request may succeed later. */
  readonly transient: boolean;
  /** How long the server asked to be left alone. */
  readonly retryAfterMs: number | undefined;

  constructor(
    /** The `error` of the answer, which is empty if it had none. Otherwise `unavailable` or `bad_response`. */
    readonly code: string,
    message: string,
    { status, transient = false, retryAfterMs, cause }: ErrorDetails = {},
  ) {
    super(message, cause === undefined ? {} : { cause });
    this.status = status;
    this.transient = transient;
    this.retryAfterMs = retryAfterMs;
  }
}

/** A feed's position names writes that the database does not have. */
export class RollbackError extends ShardfeedError {
  override name = "RollbackError";

  constructor(
    db: string,
    /** For each range that goes back, the seq from which it continues. */
    readonly ranges: Readonly<Record<string, number>>,
  ) {
    const back = JSON.stringify(ranges);
    super(
      "rolled_back",
      `Rollback: the position names writes that ${db} does not have. Its ranges go back to ${back}.`,
    );
  }
}

/** A handler throws this when the batch is not at fault. The attempt does not count, so no row is parked for it. */
export class SinkUnavailableError extends Error {
  override name = "SinkUnavailableError";
  /** The worker hands over no batch for this long. */
  readonly retryAfterMs: number | undefined;

  constructor(message: string, options: { readonly retryAfterMs?: number | undefined; readonly cause?: unknown } = {}) {
    super(message, options);
    this.retryAfterMs = options.retryAfterMs;
  }
}

export function unavailable(message: string, cause?: unknown): ShardfeedError {
  return new ShardfeedError("unavailable", message, { transient: true, cause });
}

/** The error for an answer that is not a 2xx. It may come from a proxy, and then has no `error` and `reason`. */
export function refusalOf(url: string, status: number, text: string, retryAfter?: string | null): ShardfeedError {
  const { error, reason } = (parseJson(text) ?? {}) as { error?: unknown; reason?: unknown };
  const details = { status, transient: TRANSIENT_STATUSES.includes(status), retryAfterMs: parseRetryAfter(retryAfter) };
  if (typeof error === "string" && typeof reason === "string") return new ShardfeedError(error, reason, details);
  return new ShardfeedError("", `${url} answered ${status}: ${JSON.stringify(excerpt(text))}`, details);
}

/** `Retry-After` is a number of seconds or a date. Returns milliseconds. */
function parseRetryAfter(header: string | null | undefined): number | undefined {
  const ms = /^\d+$/.test(header ?? "") ? Number(header) * 1000 : Date.parse(header ?? "") - Date.now();
  return ms >= 0 ? ms : undefined;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
