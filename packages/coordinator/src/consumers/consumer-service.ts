/** The consumers' part of what the coordinator offers to its HTTP layer. Every method fails with an `ApiError`. */
import type { ConsumerSettings, DatabaseRecord, ParkedRow, Place, Since } from "@shardfeed/core";
import type { RecordCheck } from "../cluster/record-check.js";
import type { ReadAccount } from "../routing/read-budget.js";

export interface TakeRequest {
  readonly limit: number;
  readonly waitMs: number;
  /** A batch to ack, with no failed rows. If that is refused, nothing is taken. */
  readonly ack?: string | undefined;
  /** Ends the wait. */
  readonly signal: AbortSignal;
  readonly account?: ReadAccount | undefined;
  /** Is called before rows are leased, perhaps after a long wait, and throws if the worker may no longer have them. */
  authorize(): Promise<void>;
}

export interface ConsumerBatch {
  /** Names the lease in `ack`, `extend` and `release`. */
  readonly batch: string;
  readonly fence: number;
  readonly attempt: number;
  readonly range: string;
  readonly leaseMs: number;
  /** The JSON text of each row. */
  readonly rows: readonly string[];
}

/** The members are those of `GET /{db}/_consumers/{name}`. A count is null if some range cannot be read. */
export interface ConsumerStatus {
  readonly name: string;
  readonly pending: number | null;
  readonly lag_seconds: number | null;
  readonly parked: number;
  readonly leased: number;
  readonly idle_seconds: number;
  readonly seq: string;
  readonly halted: { readonly error: string; readonly reason: string } | undefined;
  readonly ranges: readonly ConsumerRangeStatus[];
}

export interface ConsumerRangeStatus extends Pick<ConsumerStatus, "pending" | "lag_seconds" | "parked"> {
  readonly range: string;
  readonly fence: number;
  readonly attempts: number;
  readonly lease: { readonly rows: number; readonly attempt: number; readonly expires_in_seconds: number } | null;
  readonly error?: string;
}

/** A consumer that trims must stop short of, and its place in each range. */
export interface TrimHold {
  readonly name: string;
  readonly places: readonly Place[];
}

/** A batch that has been leased again, or that a reset has voided, is a `conflict` in every method. */
export interface ConsumerService {
  /** Creates the consumer at `since`, or changes its settings and leaves it where it is. */
  put(db: DatabaseRecord, name: string, settings: ConsumerSettings, since: Since, check?: RecordCheck): Promise<void>;
  reset(db: DatabaseRecord, name: string, since: Since, acceptGap: boolean, check?: RecordCheck): Promise<void>;
  remove(db: DatabaseRecord, name: string, check?: RecordCheck): Promise<void>;
  describe(db: DatabaseRecord, name: string): Promise<ConsumerStatus>;
  parked(db: DatabaseRecord, name: string): Promise<ParkedRow[]>;
  /** Has the parked documents with these ids, or all of them, delivered again. Resolves with their number. */
  retry(db: DatabaseRecord, name: string, ids: readonly string[] | undefined): Promise<number>;
  /** Resolves with undefined if no range is free and has rows. Fails with `rolled_back` or `since_trimmed` until a reset. */
  take(db: DatabaseRecord, name: string, request: TakeRequest): Promise<ConsumerBatch | undefined>;
  ack(db: DatabaseRecord, name: string, batch: string, failed: readonly ParkedRow[]): Promise<void>;
  /** Resolves with the length of the new lease, in milliseconds. */
  extend(db: DatabaseRecord, name: string, batch: string): Promise<number>;
  /** `failure` is why the batch failed. Without one, the release does not count against its rows. */
  release(db: DatabaseRecord, name: string, batch: string, failure: string | undefined): Promise<void>;
}
