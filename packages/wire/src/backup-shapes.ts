/** What a backup keeps besides its batches. A client hands these back as it got them, so they are checked again. */
import type { Checkpoint, Consumer, DatabaseSettings, ParkedRow, Place, RestoredLog } from "@shardfeed/core";
import { badRequest, LIMITS } from "@shardfeed/core";
import * as v from "valibot";
import { clock, place } from "./shapes.js";
import { count, flag, list, type Schema, strings, text, time } from "./validation.js";

/** How far a backup has read one log: a reader's place, and the trims that it has been told of. */
export interface BackupCursor extends Omit<RestoredLog, "clock"> {
  /** The copy to ask first. */
  readonly node: string;
  readonly place: Place;
}

/** The part of a consumer's progress in one range that outlives its leases. */
export interface SavedProgress {
  readonly consumer: string;
  readonly range: number;
  readonly checkpoint: Checkpoint;
  readonly fence: number;
  readonly parked: readonly ParkedRow[];
}

/** All of a database that is not in its logs. */
export interface BackupHead {
  readonly name: string;
  readonly uuid: string;
  readonly q: number;
  readonly n: number;
  readonly createdAt: number;
  readonly settings: DatabaseSettings;
  readonly progress: readonly SavedProgress[];
}

export interface RestoreEnd {
  readonly cursors: readonly { readonly range: number; readonly local: boolean; readonly cursor: BackupCursor }[];
  readonly progress: readonly SavedProgress[];
}

const between = (min: number, max: number) => v.pipe(count, v.minValue(min), v.maxValue(max));

const cursor: Schema<BackupCursor> = v.object({ node: text, place, trimmed: clock, trimmedAt: time });

const consumer: Schema<Consumer> = v.object({
  name: text,
  id: v.pipe(text, v.regex(/^[0-9a-f]{16}$/)),
  epoch: count,
  since: text,
  sinceDate: time,
  includeDocs: flag,
  channels: v.optional(strings),
  selector: v.optional(text),
  leaseMs: between(LIMITS.leaseMsMin, LIMITS.leaseMsMax),
  maxAttempts: between(1, LIMITS.attemptsMax),
  holdMs: count,
});

const restoredLog = v.object({ clock, trimmed: clock, trimmedAt: time });
const origin = v.object({ identities: strings, createdAt: time, logs: list(restoredLog) });

/** A setting that this release does not know may be an access rule, so it is refused rather than left out. */
const settings = v.strictObject({
  revsLimit: between(1, LIMITS.revsLimitMax),
  retentionSeconds: v.optional(count),
  validated: v.optional(flag),
  security: v.optional(v.pipe(text, v.maxBytes(LIMITS.securityBytesMax))),
  consumers: v.optional(v.pipe(v.array(consumer), v.maxLength(LIMITS.consumersMax))),
  origin: v.optional(origin),
  earlierQs: v.optional(list(between(1, LIMITS.rangesMax))),
});

const progress = list(
  v.object({
    consumer: text,
    range: count,
    checkpoint: v.object({ node: count, place, passed: count }),
    fence: count,
    parked: v.pipe(
      v.array(v.object({ id: text, reason: text, retry: v.optional(v.literal(true)) })),
      v.maxLength(LIMITS.parkedRowsMax),
    ),
  }),
);

const head: Schema<BackupHead> = v.object({
  name: text,
  uuid: v.pipe(text, v.regex(/^[0-9a-f]{32}$/)),
  q: between(1, LIMITS.rangesMax),
  n: between(1, LIMITS.nodeNamesMax),
  createdAt: time,
  settings,
  progress,
});

const read = v.object({
  uuid: text,
  q: v.optional(between(1, LIMITS.rangesMax)),
  local: v.optional(flag, false),
  cursor: v.nullish(cursor),
});
const end: Schema<RestoreEnd> = v.object({ cursors: list(v.object({ range: count, local: flag, cursor })), progress });

function parse<T>(schema: Schema<T>, value: unknown, subject: string): T {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const where = v.getDotPath(result.issues[0])?.slice(0, 80) ?? "its top";
  throw badRequest(`The body is not ${subject}, or is from a newer Shardfeed: it is wrong at ${where}.`);
}

export const parseBackupHead = (value: unknown): BackupHead => parse(head, value, "the head of a backup");
export const parseRestoreEnd = (value: unknown): RestoreEnd => parse(end, value, "the end of a restore");

export function parseBackupRead(value: unknown): v.InferOutput<typeof read> {
  return parse(read, value, "a request for a backup's batch");
}
