/**
 * The protocol between processes: each request with its result, and each notice, which gets no answer. A message is
 * checked against its schema on arrival. docs/architecture.md defines the words used here, under "Words".
 *
 * Release 0.1.0 may be at the other end, so no member can be renamed. A clock is unfolded (it names every branch that
 * it covers) unless it is said to be a frontier, or is in a place or a base. JSON from users travels as text.
 */
import { checkedSeqOf } from "@shardfeed/core";
import * as v from "valibot";
import { route } from "./route.js";
import { branch, branchId, clock, databaseRecord, edits, membership, place, rejection } from "./shapes.js";
import { bytes, count, flag, list, nothing, numbers, strings, text, time } from "./validation.js";
import { VERIFY_REQUESTS } from "./verify-messages.js";

export const MESSAGE_VERSION = 1;
/** How long a node holds a `watch` on which nothing happens. */
export const WATCH_MS = 60_000;
/** Attachments are stored and fetched in chunks of this size. */
export const BLOB_CHUNK_BYTES = 512 * 1024;

/** The copy that a message is about, as `copyName` names it. */
const copy = text;

/** The parameters of a request to the copy that the coordinator has chosen. `route` says why it was chosen. */
const routed = <Entries extends v.ObjectEntries>(entries: Entries) => v.object({ copy, route, ...entries });

/** Which rows a feed shows: CouchDB's `_doc_ids`, `_design` or `_selector`, or a function of a design document. */
const filter = v.variant("kind", [
  v.object({ kind: v.literal("ids"), ids: strings }),
  v.object({ kind: v.literal("design") }),
  // With `ids`, only those documents are tried. That needs `CONSUMERS_PROTOCOL`.
  v.object({ kind: v.literal("selector"), selector: text, fields: v.optional(strings), ids: v.optional(strings) }),
  v.object({ kind: v.literal("script"), script: v.object({ name: text, source: text, design: text }), request: text }),
]);

/** A feed's options. Those without a comment are the `_changes` parameters of the same name. */
const view = v.object({
  includeDocs: flag,
  attachments: flag,
  gaps: v.optional(flag), // Long attachment data may be left out, for the coordinator to fetch. See `DATA_GAP`.
  conflicts: flag,
  allLeaves: flag, // CouchDB's `style=all_docs`.
  descending: flag,
  durableOnly: flag, // The feed stops at the durable clock, even while only a minority of the copies is live.
  channels: v.optional(strings),
  activeOnly: flag,
  acceptGap: flag,
  paging: flag, // The reader has yet to catch up in some range, which need not be this one.
  // The reader may see nothing outside `channels`. This and `change` need `CHANNEL_ACCESS_PROTOCOL`.
  restricted: v.optional(flag),
  // The reader's channels are changing, and `held` has the earlier layers of its token. `limit` is then only a hint.
  change: v.optional(
    v.object({ held: list(v.object({ channels: strings, place })), revocations: flag, hasLeftovers: flag }),
  ),
  filter: v.optional(filter), // With one, `limit` is only a hint, and a batch may be empty although more is pending.
});

/** What a scan is asked for, apart from where it begins. */
const scanRequest = v.object({ limit: count, bytesMax: count, view });

/** Consecutive rows of a batch that lie on one branch. `place` and `passed` are the reader's after the first row. */
const run = v.object({
  branch: branchId,
  seqs: numbers,
  place,
  passed: count,
  passedAlong: v.optional(numbers), // `passed` after each row, if the branch is from before a split.
});

/** The next rows of one range's feed, with all that the coordinator needs to make a token for each. */
const batch = v.object({
  from: place, // Where the batch begins.
  passedBefore: count, // How many writes `from` covers. Summed over the ranges, that is the N of a token.
  rollback: v.optional(count), // Set if the reader's place was lost: the seq that it was moved back to.
  runs: list(run),
  rows: text, // The rows of all runs, one a line, each without its leading `{"seq":…,`.
  firstAt: v.optional(time), // When the first row was written. Release 0.1.0 does not say.
  reached: place, // Where the next batch begins.
  passed: count, // How many writes `reached` covers.
  pending: count, // About how many rows lie beyond `reached`. Zero exactly when the reader has caught up.
  // The reader's place has positions that this copy lacks. Whether they are lost is known only once every copy is back.
  adrift: v.optional(flag),
});

/** Two frontiers: how far a copy's feed reaches, and how much of that is durable. */
const horizon = v.object({ shown: clock, durable: clock });

/** One end of a listing. */
const bound = v.optional(v.object({ id: text, inclusive: flag }));

/** How many writes a node's copy of a range lacks. `database` and `uuid` are the database's. */
const lag = v.object({ node: text, database: text, uuid: text, range: text, writes: count });

/** What the catalog holds, as a node stores it too. `dropped` lists the uuids of the deleted databases. */
const catalog = { serverUuid: text, membership, databases: list(databaseRecord), dropped: strings };

export const REQUESTS = {
  // From a coordinator to a node.

  /** Asks what the node knows of the cluster. An empty catalog is rebuilt from the answers. */
  inventory: {
    params: nothing,
    result: v.object({
      ...catalog,
      zone: text,
      // The node cannot confirm that it is at the address that `membership` has for it. Release 0.1.0 never can.
      displaced: v.optional(flag, true),
      coordinatorProtocol: v.optional(count), // The lowest protocol level among the node's connected coordinators.
    }),
  },
  /** Brings the node up to date. `created` lists the databases being created, whose empty copies lack nothing. */
  configure: { params: v.object({ ...catalog, created: strings }), result: nothing },
  /** Asks for a copy's state. The answer waits until the copy has synced all it has, unless its disk is stalled. */
  inspect: {
    params: v.object({ copy }),
    result: v.object({
      clock, // What the copy has synced.
      durable: clock,
      stable: clock,
      trimmed: clock,
      branches: list(branch), // The failover log, in scan order.
      peers: list(v.tuple([text, clock])), // Each peer's name, and the clock that it last reported.
      version: count, // The version of the database's record. On a stalled disk, the last known to be stored, or 0.
      current: flag,
      rebuilding: flag, // The copy began empty after its database was created, and has not caught up yet.
    }),
  },
  /** Asks which copies are behind, in the ranges that the node holds. */
  lags: { params: nothing, result: v.object({ lags: list(lag) }) },
  /** Deletes replaced revisions, and answers once the space is free. Without `always`, only if that frees much. */
  compact: { params: v.object({ copy, always: flag }), result: nothing },
  /** Reads chunk `index` of the attachment whose SHA-256 is `blob`. Copies also send this when they replicate. */
  readBlob: { params: v.object({ copy, blob: text, index: count }), result: v.object({ bytes }) },

  // From a coordinator to every copy of a database that is being restored. These need `BACKUP_PROTOCOL`.

  /** Stores a batch, in the form of backup-batch.ts. It reaches the disk with the next commit. */
  import: { params: v.object({ copy, batch: bytes }), result: nothing },
  /** Stores the next chunk of an attachment that a later batch names. */
  importBlob: { params: v.object({ copy, blob: text, index: count, bytes }), result: nothing },
  /** Makes the copy begin to pull what its peers have, which during a restore it does only when told. */
  catchUp: { params: v.object({ copy }), result: nothing },

  ...VERIFY_REQUESTS,

  // From a coordinator to the nodes of a database that is being resharded. These need `RESHARD_PROTOCOL`.

  /** Asks how many bytes the node's copies of a database take, and how many its disk has free. */
  space: { params: v.object({ uuid: text }), result: v.object({ used: count, free: count }) },
  /** Asks how far the node has got in filling the children of its copies. */
  splitStatus: {
    params: v.object({ uuid: text }),
    result: v.object({
      version: count, // The version of the node's record of the database, or 0 if it has none.
      ready: flag, // Before the flip, the children are close behind their parents. After it, the parents are gone.
      done: count, // How many of the parents' writes the children have.
      of: count,
      shortOfDisk: flag,
    }),
  },

  // From a coordinator to the copy that it has chosen. The copy may answer any of these with a `Refusal`.

  /** Does only what the route asks for, such as taking the range over. Success shows that the copy can serve. */
  ready: { params: routed({}), result: nothing },
  /** Applies edits, and answers once `w` copies have synced them, or all the copies that can. */
  write: {
    params: routed({
      requestId: text, // With `offset` plus an edit's index, it makes the write id by which a retry is recognised.
      offset: count,
      numbers: v.optional(numbers), // Each edit's `offset` plus index when it was first sent, before its range was split.
      edits,
      blobs: list(v.tuple([text, bytes])), // The SHA-256 and the bytes of each attachment that the edits add.
      newEdits: flag,
      w: count,
      majority: v.optional(flag), // `w` stands for a majority, which the copy may know to have changed.
      channels: v.optional(strings), // Those of a restricted writer. Needs `CHANNEL_ACCESS_PROTOCOL`.
    }),
    result: v.object({
      // A rev or a rejection for each edit applied. Shorter than `edits` if the commit filled up: send the rest again.
      results: list(v.union([text, rejection])),
      quorum: flag, // Whether `w` copies have synced the edits, which makes the difference between 201 and 202.
    }),
  },
  /** Reads documents. The answer stops once it is past `bytesMax`, and before any document larger than `sizeMax`. */
  read: {
    params: routed({ ids: strings, bytesMax: v.optional(count), sizeMax: v.optional(count) }),
    result: v.object({ entries: strings }), // For the first ids, perhaps none: the merged heads as an entry, or "".
  },
  /** Reads a revision that is no longer a leaf. Those are kept for a few minutes, and after that `entry` is "". */
  readReplaced: { params: routed({ id: text, rev: text }), result: v.object({ entry: text }) },
  /** The leaves with which a document left some channels, if it has not come back. Needs `CHANNEL_ACCESS_PROTOCOL`. */
  readDepartures: {
    params: routed({ id: text, channels: strings }),
    result: v.object({ departures: list(v.tuple([text, flag])) }),
  },
  /** Lists live documents by id, for `_all_docs`. */
  list: {
    params: routed({
      from: bound,
      to: bound,
      descending: flag,
      limit: count,
      bytesMax: count,
      includeDocs: flag,
      conflicts: flag,
      uncounted: v.optional(flag), // Spares the node the work of counting `before`.
    }),
    result: v.object({
      ids: strings,
      revs: strings,
      docs: strings, // Empty without `includeDocs`.
      next: v.optional(text), // The id after which to continue. Unset at the end.
      total: count, // The live documents in the whole range.
      before: v.optional(count), // The documents before `from`. Unset if they are too many, or the route is continuing.
    }),
  },
  /** Asks for a range's share of `GET /{db}`. `place` and `passed` describe the end of its feed. */
  summary: {
    params: routed({}),
    result: v.object({ documents: count, deleted: count, bodyBytes: count, diskBytes: count, place, passed: count }),
  },
  /** Reads one batch of the feed: from a reader's place, from either end, or from a time. */
  scan: {
    params: routed({
      from: v.union([place, v.picklist(["zero", "now"]), time]),
      ...scanRequest.entries,
      // Without documents, the node may read this much, and `bytesMax` limits only the rows. Release 0.1.0 ignores it.
      readBytesMax: v.optional(count),
    }),
    result: batch,
  },
  /** Reads the durable entries after a backup's place, as `scan` would for a reader. Needs `BACKUP_PROTOCOL`. */
  export: {
    params: routed({ from: place }),
    result: v.variant("rolledBack", [
      v.object({ rolledBack: v.literal(true) }),
      v.object({
        rolledBack: v.literal(false),
        batch: bytes, // In the form of backup-batch.ts, or empty if the place has not moved.
        entries: count,
        reached: place,
        pending: count,
        trimmed: clock, // A frontier.
        trimmedAt: time, // When the latest of the trimmed deletions was written.
      }),
    ]),
  },
  /** Answers once the feed reaches beyond `seen`, or after `WATCH_MS`. Without `seen`, it answers at once. */
  watch: {
    params: routed({
      seen: v.optional(horizon),
      nameChannels: flag, // Asks for `channels` in the result.
      order: v.optional(scanRequest), // A scan to run from `seen`, which spares the listeners there a round trip.
    }),
    result: v.object({
      horizon,
      channels: v.optional(strings), // If set, no other channel has anything new.
      scanned: v.optional(v.object({ from: place, batch })), // The result of `order`, unless that scan was refused.
    }),
  },
  /** Asks for two frontiers: how far a channel's entries reach, and how far its removals have been trimmed. */
  channel: { params: routed({ channel: text }), result: v.object({ clock, trimmed: clock }) },
  /** Deletes tombstones and removals up to a place or a time, and answers once every copy has done so. */
  trim: {
    params: routed({
      through: v.union([place, v.literal("now"), time]),
      holds: v.optional(list(place)), // The trim stops short of these places. Needs `CONSUMERS_PROTOCOL`.
      dryRun: v.optional(flag), // Nothing is trimmed. Only for use with `holds`.
    }),
    result: v.object({ heldBy: v.optional(numbers) }), // The indexes of the holds that lie before `through`.
  },

  // Between the copies of a range.

  /** Asks what a peer holds. With `takeOver`, the sender wants to own the range, and the peer stops owning it. */
  survey: {
    params: v.object({ copy, takeOver: flag }),
    result: v.object({
      clock, // All that the peer has accepted or, if it is `stalled`, only what it has synced. May be a frontier.
      busy: flag, // The peer is taking over at the same moment, and wins because it is earlier in the placement.
      version: count, // The version of the peer's record of the database.
      stalled: v.optional(flag), // The peer's disk is stalled.
    }),
  },
  /** Answers after one sync, so that the sender can compare its own disk with the peer's. Needs `STATUS_PROTOCOL`. */
  syncDisk: { params: nothing, result: nothing },
  /** Fetches one batch of the entries that the sender's `clock` lacks, and passes on the sender's trimmed clock. */
  pull: {
    params: v.object({ copy, clock, trimmed: clock }),
    result: v.pipe(
      v.object({
        slices: list(v.object({ branch: branchId, entries: strings })), // The entries, by branch, in scan order.
        branches: list(branch), // The branches that `reached` names and the sender's clock does not, in scan order.
        reached: clock, // The sender's clock once it has stored this batch.
        held: clock, // All that the peer has synced. The sender has caught up when `reached` covers it.
        droppedAt: time, // When the latest of the trimmed deletions was written. Unrelated to dropping a database.
        durable: clock, // The durable clock for whose sake the scan skipped replaced entries.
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
  status: v.object({ date: time, stalled: flag }),
  /** The record of a database that has been split. It precedes all that the children send. Needs `RESHARD_PROTOCOL`. */
  split: v.object({ database: databaseRecord }),
  /** Tells a peer what this copy has synced, from which the peer works out what is durable. Clocks are frontiers. */
  report: v.object({
    copy,
    clock,
    durable: clock,
    trimmed: clock, // How far tombstones are to be deleted.
    purged: clock, // How far this copy has deleted them.
    rebuilding: flag,
    voter: flag, // The sender believes that it is in the placement, and is neither joining nor leaving.
    ask: flag, // The sender wants a report in return.
  }),
  /** The entries that follow the seq `after` on a branch. Their writer sends them before it has synced them. */
  push: v.pipe(
    v.object({ copy, branch, after: count, entries: strings }),
    v.check(
      ({ branch, after, entries }) =>
        after + 1 >= branch.first &&
        entries.length > 0 &&
        entries.every((entry, index) => checkedSeqOf(entry) === after + 1 + index),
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
export type ScanRequest = v.InferOutput<typeof scanRequest>;
