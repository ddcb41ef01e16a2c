/** A database on one of the mirror's servers, and the small requests of CouchDB's replication protocol. */
import { DESIGN_PREFIX, isDesignId } from "@shardfeed/core";
import { databasePath, hasStatus } from "../../client/client.js";
import { isDocumentError, type Peer } from "./peer.js";
import type { Change } from "./revision.js";

/** How much longer than its `timeout` a waiting feed may be silent before its server counts as frozen. */
const FEED_GRACE_MS = 20_000;

export interface DatabaseInfo {
  readonly doc_count?: number;
  readonly update_seq?: unknown;
  readonly cluster?: { readonly q?: number };
  readonly props?: { readonly partitioned?: boolean };
}

export interface Page {
  readonly changes: readonly Change[];
  readonly lastSeq: string;
  /** How many rows follow, if the server says. */
  readonly pending: number;
  readonly isLast: boolean;
}

/** The leaves that a database lacks, and those of its own that may be their ancestors. */
export interface Missing extends Change {
  readonly ancestors: readonly string[];
}

interface FeedBody<Row> {
  readonly results: readonly Row[];
  readonly last_seq?: unknown;
  readonly pending?: number | null;
}

export class Database {
  readonly path: string;
  /** Has no credentials, so it is safe to print. */
  readonly url: string;

  constructor(
    readonly peer: Peer,
    readonly name: string,
  ) {
    this.path = databasePath(name);
    this.url = peer.settings.url + this.path;
  }

  documentPath(id: string): string {
    return documentPath(this.path, id);
  }

  /** Undefined if the database does not exist. */
  info(): Promise<DatabaseInfo | undefined> {
    return this.find<DatabaseInfo>("");
  }

  /** Reads a path below the database, and resolves with undefined if there is nothing. */
  find<T>(subpath: string): Promise<T | undefined> {
    return this.peer
      .json<T>("GET", this.path + subpath)
      .catch((error) => (hasStatus(error, 404) ? undefined : Promise.reject(error)));
  }

  /** Lists every leaf of up to `limit` documents. With `waitMs`, it waits that long for a first one. */
  async changes(since: string, limit: number, waitMs = 0): Promise<Page> {
    type Row = { readonly id: string; readonly changes: readonly { readonly rev: string }[] };
    // CouchDB spends much of a feed's time on the rows' tokens, and only the last one is needed.
    const query = { style: "all_docs", since, limit: String(limit), seq_interval: String(limit) };
    const { rows, lastSeq, pending } = await readFeed<Row>(this.peer, `${this.path}/_changes`, query, waitMs);
    const revsById = new Map<string, Set<string>>();
    for (const { id, changes } of rows) {
      const revs = revsById.get(id) ?? new Set();
      for (const { rev } of changes) revs.add(rev);
      revsById.set(id, revs);
    }
    const changes = [...revsById].map(([id, revs]) => ({ id, revs: [...revs] }));
    return { changes, lastSeq, pending, isLast: rows.length === 0 || (rows.length < limit && pending === 0) };
  }

  async *allChanges(limit: number): AsyncGenerator<Page> {
    for (let page: Page | undefined; !page?.isLast; yield page) page = await this.changes(page?.lastSeq ?? "0", limit);
  }

  async missing(changes: readonly Change[]): Promise<Missing[]> {
    type Answer = Record<string, { readonly missing: string[]; readonly possible_ancestors?: string[] }>;
    if (changes.length === 0) return [];
    const body = Object.fromEntries(changes.map(({ id, revs }) => [id, revs]));
    const ask = (): Promise<Answer> => this.peer.jsonOnce("POST", `${this.path}/_revs_diff`, { body });
    try {
      const found = Object.entries(await this.peer.retry(ask, this.path));
      return found.map(([id, { missing, possible_ancestors = [] }]) => ({
        id,
        revs: missing,
        ancestors: possible_ancestors,
      }));
    } catch (error) {
      if (!isDocumentError(error)) throw error;
      // An id that the server cannot even look up is missing. The attempt to write it will get the cause.
      if (changes.length === 1) return changes.map((change) => ({ ...change, ancestors: [] }));
      const [first, second] = halves(changes);
      return [...(await this.missing(first)), ...(await this.missing(second))];
    }
  }
}

export function documentPath(dbPath: string, id: string): string {
  const prefix = isDesignId(id) ? DESIGN_PREFIX : "";
  return `${dbPath}/${prefix}${encodeURIComponent(id.slice(prefix.length))}`;
}

/** Reads one page of `_changes` or `_db_updates`. With `waitMs`, it waits that long for a first row. */
export function readFeed<Row>(
  peer: Peer,
  path: string,
  query: Readonly<Record<string, string>>,
  waitMs: number,
): Promise<{ rows: readonly Row[]; lastSeq: string; pending: number }> {
  const waiting = { query: { ...query, feed: "longpoll", timeout: String(waitMs) }, silenceMs: waitMs + FEED_GRACE_MS };
  return peer.retry(async () => {
    const { results, last_seq, pending } = await peer.jsonOnce<FeedBody<Row>>(
      "GET",
      path,
      waitMs ? waiting : { query },
    );
    if (!Array.isArray(results) || last_seq === undefined || last_seq === null) throw peer.brokenAnswer();
    // Some servers' tokens are numbers or arrays, which they take back as JSON.
    const lastSeq = typeof last_seq === "string" ? last_seq : JSON.stringify(last_seq);
    return { rows: results, lastSeq, pending: pending ?? 0 };
  });
}

/** A request that a server refuses as a whole is halved until the document that it objects to stands alone. */
export function halves<T>(items: readonly T[]): [T[], T[]] {
  const middle = items.length >> 1;
  return [items.slice(0, middle), items.slice(middle)];
}
