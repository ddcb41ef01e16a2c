/** The databases that a node knows of, and its copies of their ranges: loading, creating and discarding them. */

import type { Branch, DatabaseRecord, Family, RangeAt } from "@shardfeed/core";
import { copyName, everyQ, isLaterRecord, isZero, planFamilies, reshardPhase } from "@shardfeed/core";
import { Sandbox } from "@shardfeed/sandbox";
import { Refusal } from "@shardfeed/wire";
import pLimit from "p-limit";
import { Copy, type Host } from "../copy/copy.js";
import { recoverChannels } from "../copy/recover-channels.js";
import { recoverCopies } from "../copy/recovery.js";
import type { CopyIdentity } from "../copy/replica.js";
import { decodeState, emptyState } from "../copy/stored-state.js";
import { Throttle } from "../copy/throttle.js";
import { Compactor } from "../gc/compactor.js";
import { Split } from "../split/split.js";
import { NODE_KEYS, slotName } from "../storage/keys.js";
import { readAll } from "../storage/store.js";
import { WrittenChannels } from "../storage/written-channels.js";

/** A family in one of a range's two logs. */
type LogFamily = Family & CopyIdentity;

const nameOf = ({ database, range }: RangeAt, local: boolean): string => copyName(database, range, local);
const uuidIn = (name: string): string => name.slice(0, name.indexOf("/"));

export class Copies {
  readonly databases = new Map<string, DatabaseRecord>();
  /** The uuids of deleted databases, kept so that a coordinator with an old catalog cannot bring a database back. */
  readonly dropped = new Set<string>();
  readonly #host: Host;
  /** The copies that are in use. A split's dormant children and its sealed parent are not. */
  readonly #copies = new Map<string, Copy>();
  /** Every copy, by its database's uuid and then by name. */
  readonly #held = new Map<string, Map<string, Copy>>();
  /** Each split under its parent, and under each of its children. */
  readonly #splits = new Map<Copy, Split>();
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
      fills: pLimit(1),
      throttle: new Throttle(disk, env),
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
    const open = (at: RangeAt, local: boolean, isDormant: boolean): Copy => {
      const name = nameOf(at, local);
      const stored = states.get(name);
      if (stored === undefined) throw new Error(`the data is damaged: the state of copy ${name} is missing`);
      return this.#hold(new Copy(this.#host, { ...at, local }, decodeState(stored, branches), isDormant));
    };
    const opened: Copy[] = [];
    for (const [uuid, text] of await readAll(store, NODE_KEYS.database)) {
      const database = JSON.parse(text) as DatabaseRecord;
      this.databases.set(uuid, database);
      for (const family of this.#plan(database, states)) {
        const copy = open(family, family.local, false);
        if (family.database === database) opened.push(copy);
        for (const child of family.children) opened.push(open(child, family.local, true));
      }
    }
    for (const copy of opened) if (!isZero(copy.channels.unflushed)) await recoverChannels(copy);
    await recoverCopies(this.all, mayBeTorn);
    for (const database of this.databases.values()) this.#arrange(database);
    for (const copy of opened) copy.start();
    for (const [slot] of await readAll(store, NODE_KEYS.garbage)) this.#host.compactor.clear(slot);
  }

  get all(): Copy[] {
    return [...this.#copies.values()];
  }

  get splits(): Split[] {
    return [...new Set(this.#splits.values())];
  }

  /** A database's copies, whether they are in use or not. */
  heldOf(uuid: string): Copy[] {
    return [...(this.#held.get(uuid)?.values() ?? [])];
  }

  childrenOf(parent: Copy): readonly Copy[] {
    return this.#splits.get(parent)?.children ?? [];
  }

  /** The split that is finishing the dormant copy of this name, if the database has been flipped to it. */
  sealedParentOf(name: string): Split | undefined {
    const child = this.#findHeld(name);
    const split = child?.isDormant ? this.#splits.get(child) : undefined;
    return split?.isSealed ? split : undefined;
  }

  find(name: string): Copy | undefined {
    return this.#copies.get(name);
  }

  get(name: string): Copy {
    const copy = this.find(name);
    if (copy) return copy;
    const { node } = this.#host;
    if (this.sealedParentOf(name)) throw new Refusal("absent", `${node} is still splitting the range`);
    // A coordinator that hears "outdated" sends its record of the database, and tries again.
    const uuid = uuidIn(name);
    const known = (this.databases.has(uuid) || this.dropped.has(uuid)) && !this.#findHeld(name)?.isDormant;
    throw new Refusal(known ? "absent" : "outdated", `${node} has no such copy`);
  }

  /** Takes a database's record, unless a newer one is known. `created` says that nothing has been written to it yet. */
  configure(database: DatabaseRecord, created: boolean): void {
    const { uuid } = database;
    const known = this.databases.get(uuid);
    if (this.dropped.has(uuid) || (known && !isLaterRecord(database, known))) return;
    this.databases.set(uuid, database);
    this.#host.disk.put(NODE_KEYS.database + uuid, JSON.stringify(database));
    if (database.q !== known?.q) for (const node of database.nodes) this.#tellOfSplit(node, database);
    this.#arrange(database, created && !database.settings.restoring);
  }

  /** A node that has never heard of the database waits for a coordinator, which also tells it of the cluster. */
  onPeerSplit(database: DatabaseRecord): void {
    if (database.q > (this.databases.get(database.uuid) ?? database).q) this.configure(database, false);
  }

  drop(uuid: string): void {
    if (this.dropped.has(uuid)) return;
    const { disk } = this.#host;
    for (const copy of this.heldOf(uuid)) this.#discard(copy);
    this.#held.delete(uuid);
    this.databases.delete(uuid);
    this.dropped.add(uuid);
    disk.delete(NODE_KEYS.database + uuid);
    disk.put(NODE_KEYS.dropped + uuid, "");
  }

  onPeerChanged(node: string): void {
    for (const database of this.databases.values()) this.#tellOfSplit(node, database);
    for (const copy of this.#copies.values()) if (copy.quorum.peers.includes(node)) copy.onPeerChanged(node);
  }

  onDisksChanged(): void {
    for (const copy of this.#copies.values()) copy.onDisksChanged();
  }

  /** Ends the copies' work. What they have changed, and their durable clocks, go into the next commit. */
  close(): void {
    this.#host.compactor.close();
    this.#host.sandbox.close();
    for (const split of this.splits) split.close();
    for (const uuid of this.#held.keys()) for (const copy of this.heldOf(uuid)) copy.close("closed");
  }

  /**
   * A peer that no coordinator has told of a flip would go on taking writes in the parents. This reaches it before
   * anything that a child sends, so it has sealed them by the time that it answers a child's survey.
   */
  #tellOfSplit(node: string, database: DatabaseRecord): void {
    if (everyQ(database).length > 1 && database.nodes.includes(node))
      this.#host.peers.get(node)?.notify("split", { database });
  }

  /** `held` has the names of the copies that the node has. */
  #plan(database: DatabaseRecord, held: { has(name: string): boolean } | undefined): LogFamily[] {
    const families = [false, true].flatMap((local) =>
      planFamilies(database, this.#host.node, (at) => !!held?.has(nameOf(at, local))).map((at) => ({ ...at, local })),
    );
    return families.sort((a, b) => a.range - b.range);
  }

  /** Creates, discards, seals and configures copies until they suit the record. `isNew` is as `created` above. */
  #arrange(database: DatabaseRecord, isNew = false): void {
    const families = this.#plan(database, this.#held.get(database.uuid));
    const kept = new Set(families.flatMap((each) => [each, ...each.children].map((at) => nameOf(at, each.local))));
    for (const copy of this.heldOf(database.uuid)) if (!kept.has(copy.replica.name)) this.#discard(copy);
    for (const family of families) {
      const { local } = family;
      const isFlipped = family.database !== database;
      const parent = isFlipped ? (this.#findHeld(nameOf(family, local)) as Copy) : this.#ensure(family, isNew, false);
      const children = family.children.map((child) => this.#ensure({ ...child, local }, false, true));
      if (children.length === 0) continue;
      const split = this.#splitOf(parent, children);
      if (!isFlipped || split.isSealed) continue;
      this.#copies.delete(parent.replica.name);
      split.seal();
    }
  }

  /** The split that fills these very children. */
  #splitOf(parent: Copy, children: readonly Copy[]): Split {
    const known = this.#splits.get(parent);
    if (known && children.every((child) => this.#splits.get(child) === known)) return known;
    this.#endSplit(parent);
    const { uuid } = parent.replica.database;
    const latest = (): DatabaseRecord => this.databases.get(uuid) as DatabaseRecord;
    const split = new Split(parent, children, {
      onDone: () => {
        // The parent's deletion follows the children's last entries in the commits, so a crash cannot lose both.
        this.#discard(parent);
        for (const child of children) {
          child.wake(parent.replica.state);
          this.#hold(child);
        }
        if (reshardPhase(latest()) === "preparing") this.#arrange(latest());
      },
      onDiverged: () => {
        for (const child of children) this.#discard(child);
        this.#arrange(latest());
      },
    });
    for (const copy of [parent, ...children]) this.#splits.set(copy, split);
    return split;
  }

  #endSplit(member: Copy): void {
    const split = this.#splits.get(member);
    split?.close();
    for (const copy of split ? [split.parent, ...split.children] : []) this.#splits.delete(copy);
  }

  /** Configures the copy, or creates it. Unless the database `isNew`, it then has to be rebuilt. */
  #ensure(identity: CopyIdentity, isNew: boolean, isDormant: boolean): Copy {
    const known = this.#findHeld(nameOf(identity, identity.local));
    if (known && known.replica.database !== identity.database) known.configure(identity.database);
    if (known) return known;
    const slot = slotName(this.#slots++);
    this.#host.disk.put(NODE_KEYS.slots, String(this.#slots));
    const copy = this.#hold(new Copy(this.#host, identity, emptyState(slot, !isNew), isDormant));
    copy.start();
    copy.storage.markDirty();
    copy.quorum.exchangeReports();
    return copy;
  }

  #findHeld(name: string): Copy | undefined {
    return this.#held.get(uuidIn(name))?.get(name);
  }

  #hold(copy: Copy): Copy {
    const { name, database } = copy.replica;
    this.#held.set(database.uuid, (this.#held.get(database.uuid) ?? new Map<string, Copy>()).set(name, copy));
    if (!copy.isDormant) this.#copies.set(name, copy);
    return copy;
  }

  #rebuild(identity: CopyIdentity, cause = "a copy is older than the last trim"): void {
    const { database, range, local } = identity;
    this.#host.env.log.warn({ database: database.name, range }, `${cause}: rebuilding it`);
    const copy = this.get(nameOf(identity, local));
    for (const each of [...this.childrenOf(copy), copy]) this.#discard(each);
    this.#arrange(database);
  }

  #discard(copy: Copy): void {
    const { disk, compactor } = this.#host;
    const { replica, storage, oldRevisions } = copy;
    this.#endSplit(copy);
    copy.close("discarded");
    this.#copies.delete(replica.name);
    this.#held.get(replica.database.uuid)?.delete(replica.name);
    disk.delete(NODE_KEYS.copy + replica.name);
    for (const { uuid } of replica.log.all) disk.delete(storage.keys.branch(uuid));
    if (!isZero(replica.applied) || oldRevisions.minutes.length > 0) compactor.clear(storage.keys.slot);
  }
}
