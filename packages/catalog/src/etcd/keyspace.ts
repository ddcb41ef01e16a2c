/**
 * The catalog's keys in etcd, and the requests that read and write them. Every write also puts a new random id in the
 * key `!head`. Reading that one key shows whether a copy is up to date, and whether etcd has been rolled back.
 */
import type { Change } from "../reconcile.js";
import type { Swap } from "../store.js";
import { EtcdRefusal, type Gateway } from "./gateway.js";

/** The last write. Its id tells apart two histories with the same revision numbers, as after a restore. */
export interface Head {
  readonly revision: number;
  readonly id: string;
}

/** The changes of one revision. It has no head if something other than a coordinator made it. */
export interface Commit {
  head: Head | undefined;
  readonly changes: Change[];
}

interface KeyValue {
  readonly key: string;
  readonly value?: string;
  readonly mod_revision: string;
}

interface RangeResponse {
  readonly header: { readonly revision: string };
  readonly kvs?: readonly KeyValue[];
  readonly more?: boolean;
}

interface TxnResponse {
  readonly header: { readonly revision: string };
  readonly succeeded?: boolean;
  readonly responses?: readonly { readonly response_range?: RangeResponse }[];
}

interface WatchResponse {
  readonly result?: {
    readonly canceled?: boolean;
    readonly cancel_reason?: string;
    readonly events?: readonly { readonly type?: string; readonly kv: KeyValue }[];
  };
}

/** Keys with this prefix are the store's own, and not entries of the catalog. */
const INTERNAL = "!";
const HEAD = "!head";
/** A swap stores its id in one of 256 keys with this prefix, so that a repeated request can tell that it was made. */
const RECEIPT = "!receipt/";
const PAGE_KEYS_MAX = 500;
/** etcd takes 128 operations and 1.5 MiB in one request. */
const BATCH_KEYS_MAX = 120;
const BATCH_BYTES_MAX = 512 * 1024;

const encode = (text: string): string => Buffer.from(text).toString("base64");
const decode = (base64 = ""): string => Buffer.from(base64, "base64").toString();

export class Keyspace {
  readonly #root: string;
  readonly #all: { readonly key: string; readonly range_end: string };

  constructor(
    private readonly gateway: Gateway,
    prefix: string,
  ) {
    // The extra level keeps the keys of the prefix /a/b out of the range of the prefix /a.
    const root = `${prefix.replace(/\/$/, "")}/catalog`;
    this.#root = `${root}/`;
    this.#all = { key: encode(this.#root), range_end: encode(`${root}0`) };
  }

  /** A linearizable read of the present head, or of the one at `revision`. */
  async head({ timeoutMs, revision }: { timeoutMs?: number; revision?: number }): Promise<Head> {
    const { kvs } = await this.gateway.call<RangeResponse>("kv/range", { key: this.#key(HEAD), revision }, timeoutMs);
    return parseHead(kvs?.[0]);
  }

  /** Undefined if etcd has compacted that revision, or has not reached it. */
  async headAt(revision: number): Promise<Head | undefined> {
    try {
      return await this.head({ revision });
    } catch (error) {
      if (error instanceof EtcdRefusal && /required revision/.test(error.message)) return undefined;
      throw error;
    }
  }

  async snapshot(): Promise<{ revision: number; head: Head; entries: Map<string, string> }> {
    const entries = new Map<string, string>();
    let head = parseHead(undefined);
    let revision = 0;
    for (let key = this.#all.key; ; ) {
      const request = { ...this.#all, key, revision, limit: PAGE_KEYS_MAX };
      const page = await this.gateway.call<RangeResponse>("kv/range", request);
      revision ||= Number(page.header.revision);
      for (const pair of page.kvs ?? []) {
        const name = this.#name(pair);
        if (name === HEAD) head = parseHead(pair);
        else if (!name.startsWith(INTERNAL)) entries.set(name, decode(pair.value));
      }
      if (!page.more) return { revision, head, entries };
      key = Buffer.concat([Buffer.from(page.kvs?.at(-1)?.key ?? "", "base64"), Buffer.of(0)]).toString("base64");
    }
  }

  /** The commits after `revision`, in batches. The first batch, which may be empty, says that the watch has begun. */
  async *watch(revision: number, signal: AbortSignal): AsyncGenerator<Commit[]> {
    const request = { create_request: { ...this.#all, start_revision: revision + 1 } };
    for await (const { result } of this.gateway.stream<WatchResponse>("watch", request, signal)) {
      // etcd leaves the stream of a cancelled watch open.
      if (!result || result.canceled) throw new Error(`etcd ended the watch. ${result?.cancel_reason ?? ""}`);
      const commits = new Map<string, Commit>();
      for (const { type, kv } of result.events ?? []) {
        const commit = commits.get(kv.mod_revision) ?? { head: undefined, changes: [] };
        commits.set(kv.mod_revision, commit);
        const name = this.#name(kv);
        if (name === HEAD && type !== "DELETE") commit.head = parseHead(kv);
        if (!name.startsWith(INTERNAL)) commit.changes.push([name, type === "DELETE" ? undefined : decode(kv.value)]);
      }
      yield [...commits.values()];
    }
    throw new Error("etcd closed the watch");
  }

  /**
   * Makes the swaps at most once, however often the request is repeated. `known` is the last head that the caller saw.
   * `made` is undefined in the rare case that the request was repeated and another swap has reused its receipt.
   */
  async swap(swaps: readonly Swap[], id: string, known: Head): Promise<{ made: boolean | undefined; head: Head }> {
    const receipt = RECEIPT + id.slice(0, 2);
    const answer = await this.gateway.call<TxnResponse>("kv/txn", {
      compare: [
        ...swaps.map(({ key, from }) =>
          from === undefined
            ? this.#modified(key, "EQUAL", 0)
            : { key: this.#key(key), target: "VALUE", result: "EQUAL", value: encode(from) },
        ),
        this.#modified(receipt, "LESS", known.revision + 1),
        // An etcd that has been rolled back must be repaired before it takes a swap.
        this.#modified(HEAD, "GREATER", known.revision - 1),
      ],
      success: this.#writes([...swaps.map(({ key, to }): Change => [key, to]), [receipt, id], [HEAD, id]]),
      failure: [HEAD, receipt].map((key) => ({ request_range: { key: this.#key(key) } })),
    });
    if (answer.succeeded) return { made: true, head: { revision: Number(answer.header.revision), id } };
    const read = (at: number): Head => parseHead(answer.responses?.[at]?.response_range?.kvs?.[0]);
    const [head, stored] = [read(0), read(1)];
    const reused = stored.revision > known.revision && this.gateway.wasRepeated(answer);
    return { made: stored.id === id || (reused ? undefined : false), head };
  }

  /** Writes the changes in order, in as many transactions as it takes. Stops if anyone else writes after `head`. */
  async write(changes: readonly Change[], head: Head, newId: () => string): Promise<void> {
    let revision = head.revision;
    for (const batch of inBatches(changes)) {
      const answer = await this.gateway.call<TxnResponse>("kv/txn", {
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

  #name({ key }: KeyValue): string {
    return decode(key).slice(this.#root.length);
  }
}

function parseHead(pair: KeyValue | undefined): Head {
  return { revision: Number(pair?.mod_revision ?? 0), id: decode(pair?.value) };
}

/** Always yields a batch, even an empty one, so that the head is written. */
function* inBatches(changes: readonly Change[]): Generator<Change[]> {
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
