/**
 * Lists the ids that a restricted member may read. They come from the feed of the member's channels, so the cost follows
 * those and not the database. The feed is not in the order of ids, so each reading of it keeps the next *window* of them.
 */
import type { ListedDocument, Listing, ListOptions, ReadAccount, Service } from "@shardfeed/coordinator";
import { PLAIN_FEED } from "@shardfeed/coordinator";
import type { Channels, DatabaseRecord } from "@shardfeed/core";
import {
  AFTER_DESIGN,
  ApiError,
  CHANNEL_ACCESS_PROTOCOL,
  compareUtf8,
  DESIGN_PREFIX,
  isDesignId,
} from "@shardfeed/core";

interface Source {
  readonly service: Service;
  readonly db: DatabaseRecord;
  readonly currentChannels: () => Promise<Channels>;
  readonly account: ReadAccount | undefined;
}

interface FeedRow {
  readonly id: string;
  readonly changes: readonly [{ readonly rev: string }];
  readonly removed?: readonly string[];
}

const WINDOW_IDS_MAX = 20_000;

/** Ignores `includeDocs`. */
export async function listChannels(source: Source, asked: ListOptions): Promise<Listing> {
  const options = { ...asked, includeDocs: false };
  // Every member may read the design documents, so a listing of nothing else needs no feed.
  if ([options.startKey, options.endKey].every((key) => key === AFTER_DESIGN || isDesignId(key ?? ""))) {
    const { pages } = await source.service.documents.list(source.db, { ...options, uncounted: true }, source.account);
    return { total: null, offset: null, pages };
  }
  const first = await readWindow(source, options, undefined, options.skip + options.limit);
  async function* pages(): AsyncIterable<ListedDocument[]> {
    let { skip, limit } = options;
    for (let window = first; ; window = await readWindow(source, options, window.last, skip + limit)) {
      const found = window.rows();
      const page = found.slice(skip, skip + limit);
      skip = Math.max(0, skip - found.length);
      limit -= page.length;
      yield page;
      if (limit === 0 || window.last === undefined) return;
    }
  }
  return { total: first.total, offset: Math.min(first.total, first.before + options.skip), pages: pages() };
}

async function readWindow(
  source: Source,
  options: ListOptions,
  after: string | undefined,
  wanted: number,
): Promise<Window> {
  const { service, db, currentChannels, account } = source;
  const window = new Window(options, after, Math.max(1, Math.min(wanted, WINDOW_IDS_MAX)));
  const design = { startKey: DESIGN_PREFIX, endKey: AFTER_DESIGN, descending: false, skip: 0, limit: PLAIN_FEED.limit };
  for await (const page of (await service.documents.list(db, { ...options, ...design, uncounted: true })).pages)
    for (const { id, rev } of page) window.add(id, rev);

  await service.databases.requireProtocol(CHANNEL_ACCESS_PROTOCOL, "`channel_access`");
  const channels = [...(await currentChannels())];
  const view = { channels, restricted: true, activeOnly: true, acceptGap: true, seqInterval: WINDOW_IDS_MAX };
  const feed = await service.feeds.open(db, { ...PLAIN_FEED, ...view, since: "zero", live: false, account });
  try {
    const take = (_seq: string | null, text: string): void => {
      const { id, changes, removed } = JSON.parse(text) as FeedRow;
      if (isDesignId(id)) return;
      if (removed) window.remove(id);
      else window.add(id, changes[0].rev);
    };
    while (await feed.read(take));
    if (feed.ended) throw new ApiError("service_unavailable", "The listing was interrupted. Ask again.");
  } finally {
    feed.close();
  }
  return window;
}

/** Keeps the first `size` ids of a listing that follow `after`, and counts the others. */
class Window {
  /** An id that is written during the reading may be counted twice. */
  total = 0;
  before = 0;
  /** The last id that fits, once some have not. */
  last: string | undefined;
  readonly #revs = new Map<string, string>();

  constructor(
    private readonly options: ListOptions,
    private readonly after: string | undefined,
    private readonly size: number,
  ) {}

  add(id: string, rev: string): void {
    const { startKey, endKey, inclusiveEnd } = this.options;
    if (!this.#revs.has(id)) this.total++;
    if (startKey !== undefined && this.#compare(id, startKey) < 0) this.before++;
    else if (endKey !== undefined && this.#compare(id, endKey) >= Number(inclusiveEnd)) return;
    else if (this.after !== undefined && this.#compare(id, this.after) <= 0) return;
    else if (this.last === undefined || this.#compare(id, this.last) <= 0) this.#revs.set(id, rev);
    if (this.#revs.size <= 2 * this.size) return;
    const ids = this.#ids();
    this.last = ids[this.size - 1];
    for (const beyond of ids.slice(this.size)) this.#revs.delete(beyond);
  }

  remove(id: string): void {
    if (this.#revs.delete(id)) this.total--;
  }

  rows(): ListedDocument[] {
    return this.#ids().map((id) => ({ id, rev: this.#revs.get(id) as string, doc: undefined }));
  }

  #ids(): string[] {
    return [...this.#revs.keys()].sort((a, b) => this.#compare(a, b));
  }

  #compare(a: string, b: string): number {
    return Math.sign(compareUtf8(a, b)) * (this.options.descending ? -1 : 1);
  }
}
