/** Schemas for the values of `core` that cross the wire. */
import {
  type Branch,
  type Clock,
  type DatabaseRecord,
  type Edit,
  ERROR_CODES,
  isBody,
  LIMITS,
  MEMBER_STATES,
  type Membership,
  type Place,
  type Rejection,
} from "@shardfeed/core";
import { z } from "zod";

const BRANCH_ID = /^[0-9a-f]{16}$/;

function isClock(value: unknown): boolean {
  if (typeof value !== "object" || value === null || Object.getPrototypeOf(value) !== Object.prototype) return false;
  return Object.entries(value).every(([uuid, seq]) => BRANCH_ID.test(uuid) && Number.isSafeInteger(seq) && seq > 0);
}

/** Checks a long list in place, where `z.array` would copy it. */
function listOf<T>(type: "string" | "number"): z.ZodType<readonly T[]> {
  return z.custom<readonly T[]>((value) => Array.isArray(value) && value.every((item) => typeof item === type));
}

export const strings = listOf<string>("string");
export const numbers = listOf<number>("number");
export const count = z.int().min(0);
export const branchId = z.string().regex(BRANCH_ID);
export const clock = z.custom<Clock>(isClock);

export function list<T>(item: z.ZodType<T>): z.ZodType<readonly T[]> {
  return z.array(item);
}

export const branch: z.ZodType<Branch> = z
  .object({
    uuid: branchId,
    node: z.string(),
    first: count.min(1),
    base: clock,
  })
  .refine(({ uuid, first, base }) => !(uuid in base) && Object.values(base).every((seq) => seq < first));

export const place: z.ZodType<Place> = z.object({ clock, folded: strings, end: clock, start: clock });

export const membership: z.ZodType<Membership> = z.object({
  version: count,
  members: list(z.object({ name: z.string(), address: z.string(), zone: z.string(), state: z.enum(MEMBER_STATES) })),
  rebalancing: z.boolean(),
});

export const databaseRecord: z.ZodType<DatabaseRecord> = z
  .object({
    name: z.string(),
    uuid: z.string().regex(/^[0-9a-f]{32}$/),
    version: count,
    createdAt: count,
    q: count.min(1).max(LIMITS.rangesMax),
    n: count.min(1),
    nodes: strings,
    placement: list(strings),
    move: z.object({ range: count, from: z.string(), to: z.string(), swapped: z.boolean() }).optional(),
    settings: z.looseObject({ revsLimit: count.min(1), security: z.string().max(LIMITS.securityBytesMax).optional() }),
  })
  .refine(({ q, placement }) => placement.length === q);

const attachment = z.object({
  name: z.string(),
  contentType: z.string(),
  length: count,
  digest: z.string(),
  blob: z.string().regex(/^[0-9a-f]{64}$/),
  revpos: count,
});

export const edit: z.ZodType<Edit> = z.object({
  id: z.string().min(1),
  rev: z.string().regex(/^$|^\d+-./s),
  ancestors: strings,
  deleted: z.boolean(),
  body: z.string().refine(isBody),
  attachments: list(
    z.union([
      attachment,
      z.object({ name: z.string(), stub: z.literal(true), revpos: count.optional(), digest: z.string().optional() }),
    ]),
  ),
});

export const rejection: z.ZodType<Rejection> = z.object({ error: z.enum(ERROR_CODES), reason: z.string() });
