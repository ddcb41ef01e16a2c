/** Reads documents by id, and lists them in the order of their ids. */
import { ALL_CHANNELS, type Clock, isOutstanding, join, renderWinner, revOf, ZERO } from "@shardfeed/core";
import { type Params, type Result, roleOf } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { type DocumentRecord, decodeRecord } from "../copy/documents.js";
import { type KeyRange, successor, withPrefix } from "../storage/store.js";

type Parts = Pick<Copy, "replica" | "storage" | "documents" | "oldRevisions" | "quorum" | "admission">;

const READ_LENGTH_MAX = 2 * 1024 * 1024;
/** Counting the documents before a key takes a scan, which every page of a long listing would repeat. */
const COUNTED_MAX = 2500;

/** Documents are read from memory, so an answer waits until they are on this disk or on a majority of others. */
async function untilSafeToShow({ replica, quorum }: Parts, records: readonly DocumentRecord[]): Promise<void> {
  const shown = records.reduce((clock: Clock, { heads }) => join(clock, Object.fromEntries(heads)), ZERO);
  if (!replica.hasSynced(shown)) await quorum.untilSynced(shown, () => quorum.countHolders(shown) >= quorum.majority);
}

export async function serveRead(copy: Parts, params: Params<"read">): Promise<Result<"read">> {
  const { route, ids, bytesMax = READ_LENGTH_MAX, sizeMax = Number.POSITIVE_INFINITY } = params;
  await copy.admission.admit(route);
  const shown: DocumentRecord[] = [];
  const entries: string[] = [];
  let length = 0;
  for (const id of ids) {
    if (length > bytesMax) break;
    copy.replica.checkHolds(id);
    const record = copy.documents.record(id);
    if (record && record.bytes > sizeMax) break;
    const text = record?.heads.length ? copy.documents.merged(id, record).text : "";
    if (record) shown.push(record);
    entries.push(text);
    length += text.length;
  }
  await untilSafeToShow(copy, shown);
  return { entries };
}

export async function serveReplaced(
  copy: Parts,
  { route, id, rev }: Params<"readReplaced">,
): Promise<Result<"readReplaced">> {
  await copy.admission.admit(route);
  return { entry: copy.oldRevisions.find(id, rev, copy.documents.leaves(copy.documents.record(id))) ?? "" };
}

export async function serveDepartures(
  copy: Parts & Pick<Copy, "entries">,
  { route, id, channels }: Params<"readDepartures">,
): Promise<Result<"readDepartures">> {
  const { replica, documents, entries } = copy;
  await copy.admission.admit(route);
  replica.checkHolds(id);
  const record = documents.record(id);
  const wanted = new Set(channels);
  const isWanted = (channel: string): boolean => wanted.has(channel) || wanted.has(ALL_CHANNELS);
  const removals = record?.removals.filter((each) => isWanted(each[2]) && isOutstanding(replica.state, each)) ?? [];
  const revisions = new Map<string, boolean>();
  for (const [branch, seq] of removals) {
    const row = entries.get([branch, seq])?.row;
    if (row) revisions.set(revOf(row), row.deleted);
    for (const [rev, deleted] of row?.extras.others ?? []) revisions.set(rev, deleted);
  }
  await untilSafeToShow(copy, record ? [record] : []);
  return { departures: [...revisions] };
}

export async function serveList(copy: Parts, params: Params<"list">): Promise<Result<"list">> {
  const { route, from, to, descending, limit, bytesMax, includeDocs, conflicts } = params;
  await copy.admission.admit(route);
  const isFirstPage = roleOf(route) !== "continuing";
  // A listing reads the store, which lacks the writes that still wait for a commit.
  if (isFirstPage) await copy.admission.untilStored();
  const before = isFirstPage && !params.uncounted ? await countBefore(copy, params) : undefined;
  const range = descending ? keyRange(copy, to, from) : keyRange(copy, from, to);
  const found = await copy.storage.store.entries({ ...range, reverse: descending, limit, bytesMax });

  const page = { ids: [] as string[], revs: [] as string[], docs: [] as string[] };
  const shown: DocumentRecord[] = [];
  let next: string | undefined;
  let length = 0;
  for (const [key, value] of found) {
    if (length > bytesMax) break;
    next = key.slice(copy.storage.keys.document("").length);
    // The record is read again, since the entry that the stored one names may have been swept meanwhile.
    const record = includeDocs ? copy.documents.record(next) : decodeRecord(value);
    if (!record || record.deleted) continue;
    page.ids.push(next);
    page.revs.push(record.rev);
    if (!includeDocs) continue;
    const { text, row } = copy.documents.merged(next, record);
    shown.push(record);
    page.docs.push(renderWinner(text, row, conflicts));
    length += text.length;
  }
  await untilSafeToShow(copy, shown);
  return { ...page, next, before, total: copy.documents.counts.live };
}

type Bound = Params<"list">["from"];

function keyRange({ storage: { keys } }: Parts, low: Bound, high: Bound): KeyRange {
  const all = withPrefix(keys.document(""));
  const key = (id: string, after: boolean): string => (after ? successor(keys.document(id)) : keys.document(id));
  return { gte: low ? key(low.id, !low.inclusive) : all.gte, lt: high ? key(high.id, high.inclusive) : all.lt };
}

async function countBefore(copy: Parts, { from, descending }: Params<"list">): Promise<number | undefined> {
  if (!from) return 0;
  const bound = { id: from.id, inclusive: !from.inclusive };
  const range = descending ? keyRange(copy, bound, undefined) : keyRange(copy, undefined, bound);
  const records = await copy.storage.store.values({ ...range, limit: COUNTED_MAX, bytesMax: 2 ** 30 });
  return records.length < COUNTED_MAX ? records.filter((text) => !decodeRecord(text).deleted).length : undefined;
}
