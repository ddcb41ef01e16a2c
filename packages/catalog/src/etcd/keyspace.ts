/** The catalog's keys in etcd, and the requests that read and write them. */
import type { Change } from "../reconcile.js";
import type { Swap } from "../store.js";
import { EtcdRefusal, type Gateway } from "./gateway.js";

/** The last write, whose random id tells one history from another that has the same revisions. */
export interface Head {
  readonly revision: number;
  readonly id: string;
}

export interface Snapshot {
  readonly revision: number;
  readonly head: Head;
  readonly entries: Map<string, string>;
}

/** One revision. It has no head if something other than a coordinator made it. */
export interface Commit {
  head: Head | undefined;
  readonly changes: Change[];
}

interface Pair {
  readonly key: string;
  readonly value?: string;
  readonly mod_revision: string;
}

interface Range {
  readonly header: { readonly revision: string };
  readonly kvs?: readonly Pair[];
  readonly more?: boolean;
}

interface Transaction {
  readonly header: { readonly revision: string };
  readonly succeeded?: boolean;
  readonly responses?: readonly { readonly response_range?: Range }[];
}

interface WatchMessage {
  readonly result?: {
    readonly canceled?: boolean;
    readonly cancel_reason?: string;
    readonly events?: readonly { readonly type?: string; readonly kv: Pair }[];
  };
}

/** Keys that begin with this are not entries. */
const OWN = "!";
const HEAD = "!head";
/** A swap leaves its id in one of 256 of these, so that a repeat can tell that it was made. */
const RECEIPT = "!receipt/";
const PAGE_KEYS_MAX = 500;
/** etcd takes 128 operations and 1.5 MiB in one request. */
const BATCH_KEYS_MAX = 120;
const BATCH_BYTES_MAX = 512 * 1024;

const encode = (text: string): string => Buffer.from(text).toString("base64");
const decode = (base64 = ""): string => Buffer.from(base64, "base64").toString();

export class Keyspace {
  readonly #gateway: Gateway;
  readonly #root: string;
  readonly #all: { readonly key: string; readonly range_end: string };

  constructor(gateway: Gateway, prefix: string) {
    this.#gateway = gateway;
    // The extra level keeps /a apart from /a/b.
    const root = `${prefix.replace(/\/$/, "")}/catalog`;
    this.#root = `${root}/`;
    this.#all = { key: encode(this.#root), range_end: encode(`${root}0`) };
  }

  /** A linearizable read. */
  async head(timeoutMs: number): Promise<Head> {
    return headOf((await this.#gateway.call<Range>("kv/range", { key: this.#key(HEAD) }, timeoutMs)).kvs?.[0]);
  }

  /** Undefined if etcd has compacted that revision, or has not reached it. */
  async headAt(revision: number): Promise<Head | undefined> {
    try {
      return headOf((await this.#gateway.call<Range>("kv/range", { key: this.#key(HEAD), revision })).kvs?.[0]);
    } catch (error) {
      if (error instanceof EtcdRefusal && /required revision/.test(error.message)) return undefined;
      throw error;
    }
  }

  async snapshot(): Promise<Snapshot> {
    const entries = new Map<string, string>();
    let head = headOf(undefined);
    let revision = 0;
    for (let key = this.#all.key; ; ) {
      const page = await this.#gateway.call<Range>("kv/range", { ...this.#all, key, revision, limit: PAGE_KEYS_MAX });
      revision ||= Number(page.header.revision);
      for (const pair of page.kvs ?? []) {
        const name = this.#name(pair);
        if (name === HEAD) head = headOf(pair);
        else if (!name.startsWith(OWN)) entries.set(name, decode(pair.value));
      }
      if (!page.more) return { revision, head, entries };
      key = Buffer.concat([Buffer.from(page.kvs?.at(-1)?.key ?? "", "base64"), Buffer.of(0)]).toString("base64");
    }
  }

  /** The commits after `revision`, in batches. The first batch, which may be empty, says that the watch has begun. */
  async *watch(revision: number, signal: AbortSignal): AsyncGenerator<Commit[]> {
    const request = { create_request: { ...this.#all, start_revision: revision + 1 } };
    for await (const { result } of this.#gateway.stream<WatchMessage>("watch", request, signal)) {
      // etcd leaves the stream of a cancelled watch open.
      if (!result || result.canceled) throw new Error(`etcd ended the watch. ${result?.cancel_reason ?? ""}`);
      const commits = new Map<string, Commit>();
      for (const { type, kv } of result.events ?? []) {
        const commit = commits.get(kv.mod_revision) ?? { head: undefined, changes: [] };
        commits.set(kv.mod_revision, commit);
        const name = this.#name(kv);
        if (name === HEAD && type !== "DELETE") commit.head = headOf(kv);
        if (!name.startsWith(OWN)) commit.changes.push([name, type === "DELETE" ? undefined : decode(kv.value)]);
      }
      yield [...commits.values()];
    }
    throw new Error("etcd closed the watch");
  }

  /**
   * Makes the swaps at most once, however often the request is repeated. `known` is the head that the caller has seen.
   * `made` is undefined in the rare case that the receipt has been reused since.
   */
  async swap(swaps: readonly Swap[], id: string, known: Head): Promise<{ made: boolean | undefined; head: Head }> {
    const receipt = RECEIPT + id.slice(0, 2);
    const answer = await this.#gateway.call<Transaction>("kv/txn", {
      compare: [
        ...swaps.map(({ key, from }) =>
          from === undefined
            ? this.#modified(key, "EQUAL", 0)
            : { key: this.#key(key), target: "VALUE", result: "EQUAL", value: encode(from) },
        ),
        this.#modified(receipt, "LESS", known.revision + 1),
        // An etcd that has gone back must be mended first.
        this.#modified(HEAD, "GREATER", known.revision - 1),
      ],
      success: this.#writes([...swaps.map(({ key, to }): Change => [key, to]), [receipt, id], [HEAD, id]]),
      failure: [HEAD, receipt].map((key) => ({ request_range: { key: this.#key(key) } })),
    });
    if (answer.succeeded) return { made: true, head: { revision: Number(answer.header.revision), id } };
    const [head, left] = [0, 1].map((at) => headOf(answer.responses?.[at]?.response_range?.kvs?.[0])) as [Head, Head];
    const reused = left.revision > known.revision && this.#gateway.wasRepeated(answer);
    return { made: left.id === id || (reused ? undefined : false), head };
  }

  /** Writes the changes in order, in as many transactions as it takes. Stops if anyone else writes after `head`. */
  async write(changes: readonly Change[], head: Head, newId: () => string): Promise<void> {
    let revision = head.revision;
    for (const batch of batchesOf(changes)) {
      const answer = await this.#gateway.call<Transaction>("kv/txn", {
        compare: [this.#modified(HEAD, "EQUAL", revision)],
        success: this.#writes([...batch, [HEAD, newId()]]),
      });
      if (!answer.succeeded) return;
      revision = Number(answer.header.revision);
    }
  }

  #writes(changes: readonly Change[]): object[] {
    return changes.map(([name, value]) =>
      value === undefined
        ? { request_delete_range: { key: this.#key(name) } }
        : { request_put: { key: this.#key(name), value: encode(value) } },
    );
  }

  /** An absent key counts as modified at revision 0. */
  #modified(name: string, result: "EQUAL" | "LESS" | "GREATER", revision: number): object {
    return { key: this.#key(name), target: "MOD", result, mod_revision: revision };
  }

  #key(name: string): string {
    return encode(this.#root + name);
  }

  #name({ key }: Pair): string {
    return decode(key).slice(this.#root.length);
  }
}

function headOf(pair: Pair | undefined): Head {
  return { revision: Number(pair?.mod_revision ?? 0), id: decode(pair?.value) };
}

/** At least one. */
function* batchesOf(changes: readonly Change[]): Generator<Change[]> {
  let batch: Change[] = [];
  let bytes = 0;
  for (const change of changes) {
    const size = Buffer.byteLength(change[0]) + Buffer.byteLength(change[1] ?? "");
    if (batch.length === BATCH_KEYS_MAX || (batch.length > 0 && bytes + size > BATCH_BYTES_MAX)) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(change);
    bytes += size;
  }
  yield batch;
}
