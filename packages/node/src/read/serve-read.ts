import { type Clock, join, renderWinner, ZERO } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { type DocumentRecord, decodeRecord } from "../copy/documents.js";
import { type KeyRange, successor, withPrefix } from "../storage/store.js";

const READ_LENGTH_MAX = 2 * 1024 * 1024;
/** Counting the documents before a key takes a scan, which every page of a long listing would repeat. */
const COUNTED_MAX = 2500;

/** Collects the heads that an answer was made from, so that nothing unsynced is shown. */
class Shown {
  #clock: Clock = ZERO;

  add({ heads }: DocumentRecord): void {
    this.#clock = join(this.#clock, Object.fromEntries(heads));
  }

  /** A majority of other disks will do as well as this one. */
  async synced({ clock, log, ownership, quorum }: Copy): Promise<void> {
    if (log.includes(clock, this.#clock)) return;
    await ownership.untilSynced(this.#clock, () => quorum.holders(this.#clock) >= quorum.majority);
  }
}

export async function serveRead(copy: Copy, params: Params<"read">): Promise<Result<"read">> {
  const { route, ids, bytesMax = READ_LENGTH_MAX, sizeMax = Number.POSITIVE_INFINITY } = params;
  await copy.ownership.prepare(route);
  const shown = new Shown();
  const entries: string[] = [];
  let length = 0;
  for (const id of ids) {
    if (length > bytesMax) break;
    const record = copy.documents.record(id);
    if (record && record.bytes > sizeMax) break;
    const text = record?.heads.length ? copy.documents.merged(id, record).text : "";
    if (record) shown.add(record);
    entries.push(text);
    length += text.length;
  }
  await shown.synced(copy);
  return { entries };
}

export async function serveReplaced(
  copy: Copy,
  { route, id, rev }: Params<"readReplaced">,
): Promise<Result<"readReplaced">> {
  await copy.ownership.prepare(route);
  return { entry: copy.retired.find(id, rev) ?? "" };
}

export async function serveList(copy: Copy, params: Params<"list">): Promise<Result<"list">> {
  const { route, from, to, descending, limit, bytesMax, includeDocs, conflicts } = params;
  await copy.ownership.prepare(route);
  if (route.fresh) await copy.ownership.untilStored();
  const before = route.fresh && !params.uncounted ? await countBefore(copy, params) : undefined;
  const range = descending ? keyRange(copy, to, from) : keyRange(copy, from, to);
  const found = await copy.disk.store.entries({ ...range, reverse: descending, limit, bytesMax });
  copy.checkOpen();

  const page = { ids: [] as string[], revs: [] as string[], docs: [] as string[] };
  const shown = new Shown();
  let next: string | undefined;
  let length = 0;
  for (const [key, value] of found) {
    if (length > bytesMax) break;
    next = key.slice(copy.keys.document("").length);
    // The entry that the stored record names may have been swept since.
    const record = includeDocs ? copy.documents.record(next) : decodeRecord(value);
    if (!record || record.deleted) continue;
    page.ids.push(next);
    page.revs.push(record.rev);
    if (!includeDocs) continue;
    const { text, row } = copy.documents.merged(next, record);
    shown.add(record);
    page.docs.push(renderWinner(text, row, conflicts));
    length += text.length;
  }
  await shown.synced(copy);
  return { ...page, next, before, total: copy.state.documents };
}

type Bound = Params<"list">["from"];

function keyRange({ keys }: Copy, low: Bound, high: Bound): KeyRange {
  const all = withPrefix(keys.document(""));
  const key = (id: string, after: boolean): string => (after ? successor(keys.document(id)) : keys.document(id));
  return { gte: low ? key(low.id, !low.inclusive) : all.gte, lt: high ? key(high.id, high.inclusive) : all.lt };
}

async function countBefore(copy: Copy, { from, descending }: Params<"list">): Promise<number | undefined> {
  if (!from) return 0;
  const bound = { id: from.id, inclusive: !from.inclusive };
  const range = descending ? keyRange(copy, bound, undefined) : keyRange(copy, undefined, bound);
  const records = await copy.disk.store.values({ ...range, limit: COUNTED_MAX, bytesMax: 2 ** 30 });
  return records.length < COUNTED_MAX ? records.filter((text) => !decodeRecord(text).deleted).length : undefined;
}
