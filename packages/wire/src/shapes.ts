/** Schemas for the values of `core` that cross the wire. */
import {
  type Branch,
  type Clock,
  type DatabaseRecord,
  type Edit,
  ERROR_CODES,
  isBody,
  isListOf,
  isString,
  LIMITS,
  type Place,
  type Rejection,
} from "@shardfeed/core";
import * as v from "valibot";

type Schema<T> = v.GenericSchema<unknown, T>;

const BRANCH_ID = /^[0-9a-f]{16}$/;
const REV = /^$|^\d+-./s;

/** The error names only where the fault is, since a value may be a user's. */
export function checked<T>(schema: Schema<T>, value: unknown): T {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  throw new Error(`a message is malformed at ${v.getDotPath(result.issues[0]) ?? "its top"}`);
}

function isClock(value: unknown): boolean {
  if (typeof value !== "object" || value === null || Object.getPrototypeOf(value) !== Object.prototype) return false;
  return Object.entries(value).every(([uuid, seq]) => BRANCH_ID.test(uuid) && Number.isSafeInteger(seq) && seq > 0);
}

/** Checks a long list in place, where `list` would copy it. */
function listOf<T>(holds: (item: unknown) => boolean): Schema<readonly T[]> {
  return v.custom<readonly T[]>((value) => isListOf(value, holds));
}

export const nothing = v.object({});
export const strings = listOf<string>(isString);
export const numbers = listOf<number>((item) => typeof item === "number");
export const count = v.custom<number>((value) => Number.isSafeInteger(value) && (value as number) >= 0);
export const branchId = v.pipe(v.string(), v.regex(BRANCH_ID));
export const clock = v.custom<Clock>(isClock);

export function list<T>(item: Schema<T>): Schema<readonly T[]> {
  return v.array(item);
}

export const branch: Schema<Branch> = v.pipe(
  v.object({
    uuid: branchId,
    node: v.string(),
    first: v.pipe(count, v.minValue(1)),
    base: clock,
  }),
  v.check(({ uuid, first, base }) => !(uuid in base) && Object.values(base).every((seq) => seq < first)),
);

export const place: Schema<Place> = v.object({ clock, folded: strings, end: clock, start: clock });

const move = v.object({ range: count, from: v.string(), to: v.string(), swapped: v.boolean() });

export const databaseRecord: Schema<DatabaseRecord> = v.pipe(
  v.object({
    name: v.string(),
    uuid: v.pipe(v.string(), v.regex(/^[0-9a-f]{32}$/)),
    version: count,
    createdAt: count,
    q: v.pipe(count, v.minValue(1), v.maxValue(LIMITS.rangesMax)),
    n: v.pipe(count, v.minValue(1)),
    nodes: strings,
    placement: list(strings),
    move: v.optional(move),
    laterMoves: v.optional(list(move)),
    settings: v.looseObject({
      revsLimit: v.pipe(count, v.minValue(1)),
      security: v.optional(v.pipe(v.string(), v.maxLength(LIMITS.securityBytesMax))),
    }),
  }),
  v.check(({ q, placement }) => placement.length === q),
);

const attachment = v.object({
  name: v.string(),
  contentType: v.string(),
  length: count,
  digest: v.string(),
  blob: v.pipe(v.string(), v.regex(/^[0-9a-f]{64}$/)),
  revpos: count,
});

const attachmentEdits = list(
  v.union([
    attachment,
    v.object({ name: v.string(), stub: v.literal(true), revpos: v.optional(count), digest: v.optional(v.string()) }),
  ]),
);

/** By hand, since a bulk write has thousands, and a schema would copy each. */
function isEdit(value: unknown): boolean {
  const { id, rev, ancestors, deleted, body, attachments } = (value ?? {}) as Record<string, unknown>;
  return (
    typeof id === "string" &&
    id !== "" &&
    typeof rev === "string" &&
    REV.test(rev) &&
    isListOf(ancestors, isString) &&
    typeof deleted === "boolean" &&
    typeof body === "string" &&
    isBody(body) &&
    Array.isArray(attachments) &&
    (attachments.length === 0 || v.is(attachmentEdits, attachments))
  );
}

export const edits = listOf<Edit>(isEdit);

export const rejection: Schema<Rejection> = v.object({ error: v.picklist(ERROR_CODES), reason: v.string() });
