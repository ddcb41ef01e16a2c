/** The databases that a node knows of, and its copies of their ranges: loading, creating and discarding them. */

import { type Branch, copyName, type DatabaseRecord, holdersOf, isZero } from "@shardfeed/core";
import { Sandbox } from "@shardfeed/sandbox";
import { Refusal } from "@shardfeed/wire";
import pLimit from "p-limit";
import { recoverChannels } from "../backup/recover-channels.js";
import { Copy, type Host } from "../copy/copy.js";
import { recoverCopies } from "../copy/recovery.js";
import type { CopyIdentity } from "../copy/replica.js";
import { decodeState, emptyState } from "../copy/stored-state.js";
import { Compactor } from "../gc/compactor.js";
import { NODE_KEYS, slotName } from "../storage/keys.js";
import { readAll } from "../storage/store.js";
import { WrittenChannels } from "../storage/written-channels.js";

export class Copies {
  readonly databases = new Map<string, DatabaseRecord>();
  /** The uuids of deleted databases, kept so that a coordinator with an old catalog cannot bring a database back. */
  readonly dropped = new Set<string>();
  readonly #host: Host;
  readonly #copies = new Map<string, Copy>();
  #slots = 0;

  constructor(host: Pick<Host, "node" | "env" | "disk" | "peers" | "tuning">) {
    const { disk, env, tuning } = host;
    const compactor = new Compactor(disk, env);
    const hashes = { seed: Number.parseInt(env.randomHex(4), 16) | 0, bytesLeft: tuning.hashBytesMax };
    this.#host = {
      ...host,
      families: { disk, hashes, missesMax: tuning.missesMax },
      writtenChannels: new WrittenChannels(),
      imports: pLimit(1),
      compactor,
      sandbox: new Sandbox(env),
      rebuild: (identity, cause) => this.#rebuild(identity, cause),
    };
  }

  /** With `mayBeTorn`, the store was last used by a release that could leave half a change in it. */
  async load(mayBeTorn: boolean): Promise<void> {
    const { store } = this.#host.disk;
    this.#slots = Number(store.get(NODE_KEYS.slots) ?? 0);
    for (const [uuid] of await readAll(store, NODE_KEYS.dropped)) this.dropped.add(uuid);
    const branches = new Map<string, Branch[]>();
    for (const [key, text] of await readAll(store, NODE_KEYS.branch)) {
      const slot = key.slice(0, key.indexOf("."));
      if (!branches.has(slot)) branches.set(slot, []);
      branches.get(slot)?.push(JSON.parse(text) as Branch);
    }
    const states = new Map(await readAll(store, NODE_KEYS.copy));
    for (const [uuid, text] of await readAll(store, NODE_KEYS.database)) {
      const database = JSON.parse(text) as DatabaseRecord;
      this.databases.set(uuid, database);
      for (const [name, identity] of this.#placedHere(database)) {
        const stored = states.get(name);
        if (stored === undefined) throw new Error(`the data is damaged: the state of copy ${name} is missing`);
        this.#copies.set(name, new Copy(this.#host, identity, decodeState(stored, branches)));
      }
    }
    for (const copy of this.all) if (copy.replica.database.settings.restoring) recoverChannels(copy);
    await recoverCopies(this.all, mayBeTorn);
    for (const copy of this.#copies.values()) copy.start();
    for (const [slot] of await readAll(store, NODE_KEYS.garbage)) this.#host.compactor.clear(slot);
  }

  get all(): Copy[] {
    return [...this.#copies.values()];
  }

  find(name: string): Copy | undefined {
    return this.#copies.get(name);
  }

  get(name: string): Copy {
    const copy = this.find(name);
    if (copy) return copy;
    // A coordinator that hears "outdated" sends its record of the database, and tries again.
    const uuid = name.slice(0, name.indexOf("/"));
    const known = this.databases.has(uuid) || this.dropped.has(uuid);
    throw new Refusal(known ? "absent" : "outdated", `${this.#host.node} has no such copy`);
  }

  /** Takes a database's record, unless a newer one is known. `created` says that nothing has been written to it yet. */
  configure(database: DatabaseRecord, created: boolean): void {
    const { uuid, version } = database;
    const known = this.databases.get(uuid);
    if (this.dropped.has(uuid) || version <= (known?.version ?? -1)) return;
    this.databases.set(uuid, database);
    this.#host.disk.put(NODE_KEYS.database + uuid, JSON.stringify(database));
    const placed = new Map(this.#placedHere(database));
    for (const [name] of known ? this.#placedHere(known) : []) if (!placed.has(name)) this.#discard(this.get(name));
    for (const [name, identity] of placed) {
      const copy = this.find(name);
      if (copy) copy.configure(database);
      else this.#create(identity, !created || database.settings.restoring === true);
    }
  }

  drop(uuid: string): void {
    if (this.dropped.has(uuid)) return;
    const { disk } = this.#host;
    const database = this.databases.get(uuid);
    for (const [name] of database ? this.#placedHere(database) : []) this.#discard(this.get(name));
    this.databases.delete(uuid);
    this.dropped.add(uuid);
    disk.delete(NODE_KEYS.database + uuid);
    disk.put(NODE_KEYS.dropped + uuid, "");
  }

  onPeerChanged(node: string): void {
    for (const copy of this.#copies.values()) if (copy.quorum.peers.includes(node)) copy.onPeerChanged(node);
  }

  onDisksChanged(): void {
    for (const copy of this.#copies.values()) copy.onDisksChanged();
  }

  /** Ends the copies' work. What they have changed, and their durable clocks, go into the next commit. */
  close(): void {
    this.#host.compactor.close();
    this.#host.sandbox.close();
    for (const copy of this.#copies.values()) copy.close("closed");
  }

  *#placedHere(database: DatabaseRecord): Iterable<[string, CopyIdentity]> {
    for (const range of database.placement.keys()) {
      if (!holdersOf(database, range).includes(this.#host.node)) continue;
      for (const local of [false, true]) yield [copyName(database.uuid, range, local), { database, range, local }];
    }
  }

  #create(identity: CopyIdentity, rebuilding: boolean): void {
    const slot = slotName(this.#slots++);
    this.#host.disk.put(NODE_KEYS.slots, String(this.#slots));
    const copy = new Copy(this.#host, identity, emptyState(slot, rebuilding));
    this.#copies.set(copy.replica.name, copy);
    copy.start();
    copy.storage.markDirty();
    copy.quorum.exchangeReports();
  }

  #rebuild({ database, range, local }: CopyIdentity, cause = "a copy is older than the last trim"): void {
    this.#host.env.log.warn({ database: database.name, range }, `${cause}: rebuilding it`);
    this.#discard(this.get(copyName(database.uuid, range, local)));
    this.#create({ database, range, local }, true);
  }

  #discard(copy: Copy): void {
    const { disk, compactor } = this.#host;
    const { replica, storage, oldRevisions } = copy;
    copy.close("discarded");
    this.#copies.delete(replica.name);
    disk.delete(NODE_KEYS.copy + replica.name);
    for (const { uuid } of replica.log.all) disk.delete(storage.keys.branch(uuid));
    if (!isZero(replica.applied) || oldRevisions.minutes.length > 0) compactor.clear(storage.keys.slot);
  }
}
