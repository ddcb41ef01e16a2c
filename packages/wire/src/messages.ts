/** Every message between processes. A clock is unfolded unless its comment says that it is a frontier. */
import { checkedSeqOf } from "@shardfeed/core";
import { z } from "zod";
import {
  branch,
  branchId,
  clock,
  count,
  databaseRecord,
  edit,
  list,
  membership,
  numbers,
  place,
  rejection,
  strings,
} from "./shapes.js";

export const MESSAGE_VERSION = 1;
/** How long a node holds a `watch` on which nothing happens. */
export const WATCH_MS = 60_000;
/** Attachments are stored and fetched in chunks of this size. */
export const BLOB_CHUNK_BYTES = 512 * 1024;

const nothing = z.object({});
/** See `copyName`. */
const copy = z.string();
const bytes = z.custom<Uint8Array>((value) => value instanceof Uint8Array);

/** How the coordinator came to choose this copy. */
const route = z.object({
  /** Of the database's record. */
  version: count,
  /** The range's nodes that the coordinator can reach. */
  live: strings,
  /** The coordinator holds this copy to be the owner. */
  own: z.boolean(),
  /** It held another to be the owner until now. */
  renew: z.boolean(),
  /** The answer must reflect every write acknowledged so far. False while one feed reads on from the same copy. */
  fresh: z.boolean(),
  /** Every live copy has refused, and this one is the most advanced. */
  force: z.boolean(),
});

/** Which rows a feed shows. Users' JSON travels as text. */
const filter = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("ids"), ids: strings }),
  z.object({ kind: z.literal("design") }),
  z.object({ kind: z.literal("selector"), selector: z.string(), fields: strings.optional() }),
  z.object({
    kind: z.literal("script"),
    script: z.object({ name: z.string(), source: z.string(), design: z.string() }),
    request: z.string(),
  }),
]);

/** What a feed's rows are made of. */
const view = z.object({
  includeDocs: z.boolean(),
  /** With `includeDocs`, the data of attachments in place of stubs. */
  attachments: z.boolean(),
  conflicts: z.boolean(),
  allLeaves: z.boolean(),
  descending: z.boolean(),
  durableOnly: z.boolean(),
  /** Unset for the whole feed. */
  channels: strings.optional(),
  activeOnly: z.boolean(),
  acceptGap: z.boolean(),
  /** The reader has yet to catch up in some range, if not in this one. */
  paging: z.boolean(),
  /** With a filter, a scan's `limit` is only a hint, and a batch may be empty although more is pending. */
  filter: filter.optional(),
});

/** Rows of a feed that lie on one branch. */
const run = z.object({
  branch: branchId,
  seqs: numbers,
  /** The reader's place after the first row, and how many writes that has passed. */
  place,
  passed: count,
});

/** Frontiers of how far a copy's feed reaches, and of how much of that is durable. */
const horizon = z.object({ shown: clock, durable: clock });

export const REQUESTS = {
  // From a coordinator to a node.
  inventory: {
    params: nothing,
    result: z.object({
      serverUuid: z.string(),
      zone: z.string(),
      membership,
      databases: list(databaseRecord),
      dropped: strings,
    }),
  },
  configure: {
    params: z.object({
      serverUuid: z.string(),
      membership,
      databases: list(databaseRecord),
      /** The databases that are being created now, whose empty copies therefore lack nothing. */
      created: strings,
      dropped: strings,
    }),
    result: nothing,
  },
  inspect: {
    params: z.object({ copy }),
    result: z.object({
      clock,
      durable: clock,
      stable: clock,
      trimmed: clock,
      branches: list(branch),
      /** What each peer last said that it held. */
      peers: list(z.tuple([z.string(), clock])),
      /** Of the database's record. */
      version: count,
      current: z.boolean(),
      rebuilding: z.boolean(),
    }),
  },
  lags: {
    params: nothing,
    result: z.object({
      lags: list(
        z.object({ node: z.string(), database: z.string(), uuid: z.string(), range: z.string(), writes: count }),
      ),
    }),
  },
  /** Drops replaced revisions now, and answers once the space is free. Unless `always`, only if that is much. */
  compact: { params: z.object({ copy, always: z.boolean() }), result: nothing },
  /** Also sent by a copy that replicates an entry. */
  readBlob: { params: z.object({ copy, blob: z.string(), index: count }), result: z.object({ bytes }) },

  // From a coordinator to the copy that it has chosen. Each may be refused.
  ready: { params: z.object({ copy, route }), result: nothing },
  write: {
    params: z.object({
      copy,
      route,
      /** With an edit's index after `offset`, its write id. */
      requestId: z.string(),
      offset: count,
      edits: list(edit),
      /** The bytes of the attachments that the edits bring, by SHA-256. */
      blobs: list(z.tuple([z.string(), bytes])),
      newEdits: z.boolean(),
      w: count,
    }),
    /** For the first edits, and for all unless they have filled the next commit. */
    result: z.object({ results: list(z.union([z.string(), rejection])), quorum: z.boolean() }),
  },
  read: {
    params: z.object({ copy, route, ids: strings }),
    /** For as many ids as fit in one answer: an entry with the merged heads, or "". */
    result: z.object({ entries: strings }),
  },
  readReplaced: {
    params: z.object({ copy, route, id: z.string(), rev: z.string() }),
    result: z.object({ entry: z.string() }),
  },
  list: {
    params: z.object({
      copy,
      route,
      from: z.object({ id: z.string(), inclusive: z.boolean() }).optional(),
      to: z.object({ id: z.string(), inclusive: z.boolean() }).optional(),
      descending: z.boolean(),
      limit: count,
      bytesMax: count,
      includeDocs: z.boolean(),
      conflicts: z.boolean(),
      /** Leaves out `before`. */
      uncounted: z.boolean().optional(),
    }),
    result: z.object({
      ids: strings,
      revs: strings,
      docs: strings,
      /** The id after which to go on, unless this is the end. */
      next: z.string().optional(),
      total: count,
      /** With a fresh route, the documents before `from`, unless there are too many to count. */
      before: count.optional(),
    }),
  },
  summary: {
    params: z.object({ copy, route }),
    result: z.object({ documents: count, deleted: count, bodyBytes: count, diskBytes: count, place, passed: count }),
  },
  scan: {
    params: z.object({
      copy,
      route,
      /** A number is a time. */
      from: z.union([place, z.enum(["zero", "now"]), z.number()]),
      limit: count,
      bytesMax: count,
      view,
    }),
    result: z.object({
      /** Where the batch begins, and how many writes that has passed. */
      from: place,
      passedBefore: count,
      /** The seq that the reader was rolled back to, if it was. */
      rollback: count.optional(),
      runs: list(run),
      /** The rows of all runs, without `{"seq":…,`, one a line. */
      rows: z.string(),
      reached: place,
      passed: count,
      /** How many rows lie beyond `reached`. Zero exactly when the reader has caught up. */
      pending: count,
    }),
  },
  /** Answers once the feed reaches beyond `seen`, or after a long while. */
  watch: {
    params: z.object({ copy, route, seen: horizon.optional(), nameChannels: z.boolean() }),
    /** If `channels` is given, no others have anything new. */
    result: z.object({ horizon, channels: strings.optional() }),
  },
  channel: { params: z.object({ copy, route, channel: z.string() }), result: z.object({ clock, trimmed: clock }) },
  trim: { params: z.object({ copy, route, through: z.union([place, z.literal("now"), z.number()]) }), result: nothing },

  // Between the copies of a range.
  survey: {
    params: z.object({ copy, takeOver: z.boolean() }),
    /** `busy`: a copy that comes earlier in the placement is taking over at the same moment. */
    result: z.object({ clock, busy: z.boolean(), version: count }),
  },
  pull: {
    params: z.object({ copy, clock, trimmed: clock }),
    result: z
      .object({
        slices: list(z.object({ branch: branchId, entries: strings })),
        /** The branches that `reached` names and the asker's clock does not, in scan order. */
        branches: list(branch),
        reached: clock,
        held: clock,
        /** The time of the latest deletion that has been trimmed. */
        droppedAt: z.number(),
        durable: clock,
        trimmed: clock,
      })
      .refine(({ slices, reached }) =>
        slices.every(({ branch, entries }) =>
          entries.map(checkedSeqOf).every((seq) => seq > 0 && seq <= (reached[branch] ?? 0)),
        ),
      ),
  },
} as const;

export const NOTICES = {
  /** Frontiers of what a copy has synced. With `ask`, it wants a report in return. */
  report: z.object({
    copy,
    clock,
    durable: clock,
    trimmed: clock,
    purged: clock,
    rebuilding: z.boolean(),
    /** Whether it holds itself to be in the placement, rather than joining or leaving. */
    voter: z.boolean(),
    ask: z.boolean(),
  }),
  /** The entries that follow `after` on a branch, sent while their writer syncs them. */
  push: z
    .object({ copy, branch, after: count, entries: strings })
    .refine(
      ({ branch, after, entries }) =>
        after + 1 >= branch.first &&
        entries.length > 0 &&
        entries.every((text, index) => checkedSeqOf(text) === after + 1 + index),
    ),
} as const;

export type Method = keyof typeof REQUESTS;
export type Params<M extends Method> = z.infer<(typeof REQUESTS)[M]["params"]>;
export type Result<M extends Method> = z.infer<(typeof REQUESTS)[M]["result"]>;
export type NoticeKind = keyof typeof NOTICES;
export type Notice<K extends NoticeKind> = z.infer<(typeof NOTICES)[K]>;
export type Route = z.infer<typeof route>;
export type Filter = z.infer<typeof filter>;
export type View = z.infer<typeof view>;
export type Run = z.infer<typeof run>;
export type Horizon = z.infer<typeof horizon>;
