/** Schemas for the values of `core` that travel in messages. Their members are explained with their types in `core`. */
import type { Branch, Clock, DatabaseRecord, Edit, Membership, Place, Rejection } from "@shardfeed/core";
import {
  ERROR_CODES,
  isAttachment,
  isBody,
  isCount,
  isString,
  isStringList,
  LIMITS,
  MEMBER_STATES,
} from "@shardfeed/core";
import * as v from "valibot";
import { count, flag, list, longList, type Schema, strings, text } from "./validation.js";

const BRANCH_ID = /^[0-9a-f]{16}$/;
const REV = /^$|^\d+-/;

const positive = v.pipe(count, v.minValue(1));

const q = v.pipe(positive, v.maxValue(LIMITS.rangesMax));
/** Each split at least doubles `q`. */
const splits = v.pipe(count, v.maxValue(Math.log2(LIMITS.rangesMax)));

export const branchId = v.pipe(text, v.regex(BRANCH_ID));

export const clock = v.custom<Clock>((value) => {
  if (typeof value !== "object" || value === null || Object.getPrototypeOf(value) !== Object.prototype) return false;
  for (const uuid in value) {
    const seq: unknown = value[uuid as keyof object];
    if (!BRANCH_ID.test(uuid) || !isCount(seq) || seq === 0) return false;
  }
  return true;
});

export const branch: Schema<Branch> = v.pipe(
  v.object({ uuid: branchId, node: text, first: positive, base: clock, splits: v.optional(splits) }),
  v.check(({ uuid, first, base }) => !(uuid in base) && Object.values(base).every((seq) => seq < first)),
);

export const place: Schema<Place> = v.object({ clock, folded: strings, end: clock, start: clock });

const member = v.object({
  name: text,
  address: text,
  zone: text,
  state: v.picklist(MEMBER_STATES),
  protocol: v.optional(count),
  unverified: v.optional(flag),
});

export const membership: Schema<Membership> = v.object({
  version: count,
  members: list(member),
  rebalancing: flag,
  floor: v.optional(count),
});

const move = v.object({ range: count, from: v.optional(text), to: v.optional(text), swapped: flag });
const reshard = v.object({ q, n: positive, fromN: positive, flipped: v.optional(flag) });
const security = v.pipe(text, v.maxLength(LIMITS.securityBytesMax));

export const databaseRecord: Schema<DatabaseRecord> = v.pipe(
  v.object({
    name: text,
    uuid: v.pipe(text, v.regex(/^[0-9a-f]{32}$/)),
    version: count,
    createdAt: count,
    q,
    n: positive,
    nodes: strings,
    placement: list(strings),
    move: v.optional(move),
    laterMoves: v.optional(list(move)),
    reshard: v.optional(reshard),
    settings: v.looseObject({ revsLimit: positive, security: v.optional(security) }),
  }),
  v.check(({ q, placement }) => placement.length === q),
);

const stub = v.object({ name: text, stub: v.literal(true), revpos: v.optional(count), digest: v.optional(text) });
const isAttachmentEdit = (value: unknown): boolean => isAttachment(value) || v.is(stub, value);

/** Edits are checked by hand, because a bulk write has thousands, and a schema would copy each. */
export const edits = longList<Edit>((value) => {
  const { id, rev, ancestors, deleted, body, attachments } = (value ?? {}) as Record<string, unknown>;
  const isNamed = isString(id) && id !== "" && isString(rev) && REV.test(rev) && isStringList(ancestors);
  const hasContent = typeof deleted === "boolean" && isString(body) && isBody(body);
  return isNamed && hasContent && Array.isArray(attachments) && attachments.every(isAttachmentEdit);
});

export const rejection: Schema<Rejection> = v.object({ error: v.picklist(ERROR_CODES), reason: text });
