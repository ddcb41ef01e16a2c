/** Every message between processes. A clock is unfolded unless its comment says that it is a frontier. */
import { checkedSeqOf } from "@shardfeed/core";
import * as v from "valibot";
import { MEMBERSHIP_REQUESTS } from "./membership-messages.js";
import { route } from "./route.js";
import { branch, branchId, clock, count, edits, list, nothing, numbers, place, rejection, strings } from "./shapes.js";

export const MESSAGE_VERSION = 1;
/** How long a node holds a `watch` on which nothing happens. */
export const WATCH_MS = 60_000;
/** Attachments are stored and fetched in chunks of this size. */
export const BLOB_CHUNK_BYTES = 512 * 1024;

/** See `copyName`. */
const copy = v.string();
/** Milliseconds since 1970. */
const time = v.pipe(v.number(), v.finite());
const bytes = v.custom<Uint8Array>((value) => value instanceof Uint8Array);

/** Which rows a feed shows. Users' JSON travels as text. */
const filter = v.variant("kind", [
  v.object({ kind: v.literal("ids"), ids: strings }),
  v.object({ kind: v.literal("design") }),
  v.object({ kind: v.literal("selector"), selector: v.string(), fields: v.optional(strings) }),
  v.object({
    kind: v.literal("script"),
    script: v.object({ name: v.string(), source: v.string(), design: v.string() }),
    request: v.string(),
  }),
]);

/** What a feed's rows are made of. */
const view = v.object({
  includeDocs: v.boolean(),
  /** With `includeDocs`, the data of attachments in place of stubs. */
  attachments: v.boolean(),
  /** With `attachments`, long data may be left out, for the coordinator to fetch. See `DATA_GAP`. */
  gaps: v.optional(v.boolean()),
  conflicts: v.boolean(),
  allLeaves: v.boolean(),
  descending: v.boolean(),
  durableOnly: v.boolean(),
  /** Unset for the whole feed. */
  channels: v.optional(strings),
  activeOnly: v.boolean(),
  acceptGap: v.boolean(),
  /** The reader has yet to catch up in some range, if not in this one. */
  paging: v.boolean(),
  /** With a filter, a scan's `limit` is only a hint, and a batch may be empty although more is pending. */
  filter: v.optional(filter),
});

/** Rows of a feed that lie on one branch. */
const run = v.object({
  branch: branchId,
  seqs: numbers,
  /** The reader's place after the first row, and how many writes that has passed. */
  place,
  passed: count,
});

/** What a scan is asked for, apart from where it begins. */
const order = v.object({ limit: count, bytesMax: count, view });

const batch = v.object({
  /** Where the batch begins, and how many writes that has passed. */
  from: place,
  passedBefore: count,
  /** The seq that the reader was rolled back to, if it was. */
  rollback: v.optional(count),
  runs: list(run),
  /** The rows of all runs, without `{"seq":…,`, one a line. */
  rows: v.string(),
  reached: place,
  passed: count,
  /** How many rows lie beyond `reached`. Zero exactly when the reader has caught up. */
  pending: count,
  /** The reader's place has positions that this copy lacks. Whether they are lost is known once every copy is back. */
  adrift: v.optional(v.boolean()),
});

/** Frontiers of how far a copy's feed reaches, and of how much of that is durable. */
const horizon = v.object({ shown: clock, durable: clock });

export const REQUESTS = {
  // From a coordinator to a node.
  ...MEMBERSHIP_REQUESTS,
  inspect: {
    params: v.object({ copy }),
    result: v.object({
      clock,
      durable: clock,
      stable: clock,
      trimmed: clock,
      branches: list(branch),
      /** What each peer last said that it held. */
      peers: list(v.tuple([v.string(), clock])),
      /** Of the database's record. While the disk is stalled, of the last that is known to be on it, or 0. */
      version: count,
      current: v.boolean(),
      rebuilding: v.boolean(),
    }),
  },
  lags: {
    params: nothing,
    result: v.object({
      lags: list(
        v.object({ node: v.string(), database: v.string(), uuid: v.string(), range: v.string(), writes: count }),
      ),
    }),
  },
  /** Drops replaced revisions now, and answers once the space is free. Unless `always`, only if that is much. */
  compact: { params: v.object({ copy, always: v.boolean() }), result: nothing },
  /** Also sent by a copy that replicates an entry. */
  readBlob: { params: v.object({ copy, blob: v.string(), index: count }), result: v.object({ bytes }) },

  // From a coordinator to the copy that it has chosen. Each may be refused.
  ready: { params: v.object({ copy, route }), result: nothing },
  write: {
    params: v.object({
      copy,
      route,
      /** With an edit's index after `offset`, its write id. */
      requestId: v.string(),
      offset: count,
      edits,
      /** The bytes of the attachments that the edits bring, by SHA-256. */
      blobs: list(v.tuple([v.string(), bytes])),
      newEdits: v.boolean(),
      w: count,
    }),
    /** For the first edits, and for all unless they have filled the next commit. */
    result: v.object({ results: list(v.union([v.string(), rejection])), quorum: v.boolean() }),
  },
  read: {
    /** The answer ends once it is past `bytesMax`, and before any document larger than `sizeMax`, even the first. */
    params: v.object({ copy, route, ids: strings, bytesMax: v.optional(count), sizeMax: v.optional(count) }),
    /** For as many ids as fit in one answer: an entry with the merged heads, or "". */
    result: v.object({ entries: strings }),
  },
  readReplaced: {
    params: v.object({ copy, route, id: v.string(), rev: v.string() }),
    result: v.object({ entry: v.string() }),
  },
  list: {
    params: v.object({
      copy,
      route,
      from: v.optional(v.object({ id: v.string(), inclusive: v.boolean() })),
      to: v.optional(v.object({ id: v.string(), inclusive: v.boolean() })),
      descending: v.boolean(),
      limit: count,
      bytesMax: count,
      includeDocs: v.boolean(),
      conflicts: v.boolean(),
      /** Leaves out `before`. */
      uncounted: v.optional(v.boolean()),
    }),
    result: v.object({
      ids: strings,
      revs: strings,
      docs: strings,
      /** The id after which to go on, unless this is the end. */
      next: v.optional(v.string()),
      total: count,
      /** With a fresh route, the documents before `from`, unless there are too many to count. */
      before: v.optional(count),
    }),
  },
  summary: {
    params: v.object({ copy, route }),
    result: v.object({ documents: count, deleted: count, bodyBytes: count, diskBytes: count, place, passed: count }),
  },
  scan: {
    params: v.object({
      copy,
      route,
      /** A number is a time. */
      from: v.union([place, v.picklist(["zero", "now"]), time]),
      ...order.entries,
    }),
    result: batch,
  },
  /** Answers once the feed reaches beyond `seen`, or after a long while. */
  watch: {
    /** With `order`, it may also scan from `seen`, which spares the listeners there a round trip. */
    params: v.object({ copy, route, seen: v.optional(horizon), nameChannels: v.boolean(), order: v.optional(order) }),
    /** If `channels` is given, no others have anything new. */
    result: v.object({ horizon, channels: v.optional(strings), scanned: v.optional(v.object({ from: place, batch })) }),
  },
  channel: { params: v.object({ copy, route, channel: v.string() }), result: v.object({ clock, trimmed: clock }) },
  trim: { params: v.object({ copy, route, through: v.union([place, v.literal("now"), time]) }), result: nothing },

  // Between the copies of a range.
  survey: {
    params: v.object({ copy, takeOver: v.boolean() }),
    result: v.object({
      /** All that the copy has taken or, if its disk is `stalled`, only what it has synced. May be a frontier. */
      clock,
      /** A copy that comes earlier in the placement is taking over at the same moment. */
      busy: v.boolean(),
      version: count,
      stalled: v.optional(v.boolean()),
    }),
  },
  /** Answers after a sync, by which the asker judges its own disk. Needs `STATUS_PROTOCOL`. */
  syncDisk: { params: nothing, result: nothing },
  pull: {
    params: v.object({ copy, clock, trimmed: clock }),
    result: v.pipe(
      v.object({
        slices: list(v.object({ branch: branchId, entries: strings })),
        /** The branches that `reached` names and the asker's clock does not, in scan order. */
        branches: list(branch),
        reached: clock,
        held: clock,
        /** The time of the latest deletion that has been trimmed. */
        droppedAt: time,
        durable: clock,
        trimmed: clock,
      }),
      v.check(({ slices, reached }) =>
        slices.every(({ branch, entries }) =>
          entries.map(checkedSeqOf).every((seq) => seq > 0 && seq <= (reached[branch] ?? 0)),
        ),
      ),
    ),
  },
} as const;

export const NOTICES = {
  /** The sender's wall clock, and whether its disk is stalled. Needs `STATUS_PROTOCOL`. */
  status: v.object({ date: time, stalled: v.boolean() }),
  /** Frontiers of what a copy has synced. With `ask`, it wants a report in return. */
  report: v.object({
    copy,
    clock,
    durable: clock,
    trimmed: clock,
    purged: clock,
    rebuilding: v.boolean(),
    /** Whether it holds itself to be in the placement, rather than joining or leaving. */
    voter: v.boolean(),
    ask: v.boolean(),
  }),
  /** The entries that follow `after` on a branch, sent as soon as their writer has appended them. */
  push: v.pipe(
    v.object({ copy, branch, after: count, entries: strings }),
    v.check(
      ({ branch, after, entries }) =>
        after + 1 >= branch.first &&
        entries.length > 0 &&
        entries.every((text, index) => checkedSeqOf(text) === after + 1 + index),
    ),
  ),
} as const;

export type Method = keyof typeof REQUESTS;
export type Params<M extends Method> = v.InferOutput<(typeof REQUESTS)[M]["params"]>;
export type Result<M extends Method> = v.InferOutput<(typeof REQUESTS)[M]["result"]>;
export type NoticeKind = keyof typeof NOTICES;
export type Notice<K extends NoticeKind> = v.InferOutput<(typeof NOTICES)[K]>;
export type Filter = v.InferOutput<typeof filter>;
export type View = v.InferOutput<typeof view>;
export type Run = v.InferOutput<typeof run>;
export type Horizon = v.InferOutput<typeof horizon>;
export type ScanRequest = v.InferOutput<typeof order>;
