/**
 * Decides whether a copy may answer a request, and brings it up to date first.
 *
 * Among copies that can reach each other at most one is the owner: to take over, a copy tells the others to let go, and
 * catches up with what they then hold. This is no consensus, and nothing is lost without it. It keeps two racing
 * updates from both succeeding, and lets the owner answer reads without asking anyone.
 */
import { type Clock, highestSeq, isCurrent, sleep, ZERO } from "@shardfeed/core";
import { type Connection, type Params, Refusal, type Result, type Route } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { SYNC_TIMEOUT_MS } from "../storage/group-commit.js";
import { survey } from "./survey.js";

const TAKE_OVER_TRIES = 8;
const BUSY_PAUSE_MS = 10;
/** How long a request is put off for a peer that the coordinator reaches and this node does not. */
const SETTLING_MS = 700;
const SETTLING_FORGOTTEN_MS = 2000;
/** A copy that lacks more writes than this refuses at once, rather than keep a request waiting. */
const LAG_MAX = 5000;
const CURRENT_TIMEOUT_MS = 1000;
const DURABLE_TIMEOUT_MS = 2000;
/** For this long after its last push or takeover, a peer is taken to be the owner still. */
const WRITER_REMEMBERED_MS = 10_000;

type Role =
  | { readonly is: "replica"; readonly writer?: { readonly node: string; readonly heardAt: number } }
  | { readonly is: "candidate"; readonly outcome: Promise<boolean> }
  | { readonly is: "owner" };

const REPLICA: Role = { is: "replica" };
const OWNER: Role = { is: "owner" };

export class Ownership {
  /** Rises with each event after which another copy may have taken a write. A takeover must fit within one epoch. */
  epoch = 0;
  readonly #copy: Copy;
  #role = REPLICA;
  /** What a fresh feed must show as soon as it is durable: acknowledged writes, and what the peers were found to hold. */
  #promised: Clock = ZERO;
  #missed: Map<string, { since: number; last: number }> | undefined;

  constructor(copy: Copy) {
    this.#copy = copy;
  }

  get owning(): boolean {
    return this.#role.is === "owner";
  }

  /** Whether this node's disk is stalled, and one of the `reachable` nodes can serve the range in its place. */
  standsAside(reachable: readonly string[] = this.#copy.quorum.placement): boolean {
    const { disk, host, quorum } = this.#copy;
    const isFit = (node: string): boolean =>
      host.peers.get(node)?.stalled === false && quorum.reports.get(node)?.rebuilding === false;
    return disk.stalled && reachable.some(isFit);
  }

  /**
   * The peer that is taking the range's writes, if the coordinator that chose `route` cannot reach it. Taking the range
   * from it would start a tug of war with its own coordinator, in which every write opens a branch.
   */
  unreachedOwner({ live, force }: Route): Connection | undefined {
    const { env, host } = this.#copy;
    const writer = this.#role.is === "replica" ? this.#role.writer : undefined;
    if (!writer || force || live.includes(writer.node)) return undefined;
    return env.now() - writer.heardAt < WRITER_REMEMBERED_MS ? host.peers.get(writer.node) : undefined;
  }

  /** Returns once the copy is fit to answer a request that came by `route`, or refuses. */
  async prepare(route: Route, own = route.own && !this.unreachedOwner(route)): Promise<void> {
    const copy = this.#copy;
    this.#checkFit(route);
    if (route.renew) this.resign();
    if (!copy.state.rebuilding && (!route.fresh || (own && this.owning && isCurrent(copy)))) return;

    if (!route.force && this.#lag() > LAG_MAX) throw copy.refusal("behind", "is catching up");
    if (!(await copy.changes.until(() => !copy.state.rebuilding, CURRENT_TIMEOUT_MS))) {
      throw copy.refusal("absent", "is rebuilding");
    }
    const caughtUp = own ? await this.takeOver(route.force) : (await survey(copy, false)).caughtUp;
    this.promise(own ? copy.state.applied : copy.clock);
    if (!route.force && !(caughtUp && (await this.untilCurrent())))
      throw copy.refusal("behind", "lacks writes that another copy has");
    this.#checkFit(route);
  }

  /** Waits, if there is any hope of it, until the copy is current. */
  async untilCurrent(): Promise<boolean> {
    const copy = this.#copy;
    const { state } = copy;
    const hopeless = (): boolean => !copy.quorum.allConnected && !copy.replication.lagging;
    await copy.changes.until(() => isCurrent(copy) || hopeless(), CURRENT_TIMEOUT_MS);
    copy.checkOpen();
    // It may have all that it lacks, and only be waiting for a slow disk.
    if (!isCurrent(copy) && this.#copy.log.includes(state.applied, state.durable))
      await this.untilSynced(state.applied);
    return isCurrent(copy);
  }

  /** Waits until this copy has synced `clock`, or `isSettled` holds. Refuses if another copy can do better. */
  async untilSynced(clock: Clock, isSettled = (): boolean => false): Promise<void> {
    const copy = this.#copy;
    const isDone = (): boolean => this.#copy.log.includes(copy.clock, clock) || isSettled();
    await copy.changes.until(() => isDone() || copy.closed || this.standsAside(), SYNC_TIMEOUT_MS);
    copy.checkOpen();
    if (!isDone()) throw this.stalledRefusal();
  }

  /** Waits until the store has every acknowledged write. The other copies' disks can acknowledge one before it does. */
  untilStored(): Promise<void> {
    return this.untilSynced(this.#promised);
  }

  /** Waits briefly until a feed would show every write that was acknowledged or found, merged. */
  async untilShown(): Promise<void> {
    const copy = this.#copy;
    const promised = this.#promised;
    if (!this.#copy.log.includes(copy.clock, promised)) await this.untilSynced(promised);
    const shown = (): boolean => this.#copy.log.includes(copy.quorum.inMinority ? copy.clock : copy.durable, promised);
    const merged = (): boolean => copy.state.splits === 0 && shown();
    await copy.changes.until(() => merged() || this.standsAside(), DURABLE_TIMEOUT_MS);
    copy.checkOpen();
    if (!merged() && this.standsAside()) throw this.stalledRefusal();
  }

  promise(clock: Clock): void {
    this.#promised = this.#copy.log.join(this.#promised, clock);
  }

  /** It claims to hold nothing, so that a coordinator forces this copy only when every other has failed. */
  stalledRefusal(): Refusal {
    return new Refusal("behind", `${this.#copy.host.node} is waiting for its disk`, 0);
  }

  /** Resolves true if the copy is the owner. With `force` it does not insist on catching up. */
  takeOver(force: boolean): Promise<boolean> {
    if (this.#role.is === "owner") return Promise.resolve(true);
    if (this.#role.is === "candidate") return this.#role.outcome;
    const outcome = this.#campaign(force);
    this.#role = { is: "candidate", outcome };
    return outcome;
  }

  /** Answers a peer's survey. It never waits for the disk, so a copy whose disk hangs can still let go. */
  surveyed({ takeOver }: Params<"survey">, peer: string): Result<"survey"> {
    const { quorum, host, disk, state, log, database } = this.#copy;
    const precedes = quorum.placement.indexOf(host.node) < quorum.placement.indexOf(peer);
    const busy = takeOver && this.#role.is === "candidate" && precedes;
    if (takeOver && !busy) this.revoke(peer);
    quorum.report(host.peers.get(peer));
    // What only a stalled disk has cannot be pulled. It is not acknowledged after this answer: see `serveWrite`.
    const held = disk.stalled ? this.#copy.clock : state.applied;
    // An asker that decides what is lost must be able to tell what a frontier stands for.
    const known = quorum.reports.get(peer)?.clock ?? ZERO;
    const clock = takeOver || Object.keys(held).every((uuid) => log.reaches(known, uuid)) ? held : log.unfold(held);
    return { clock, busy, version: database.version, stalled: disk.stalled };
  }

  /** Has the next request survey the peers again. A takeover that is under way goes on. */
  resign(): void {
    if (this.owning) this.#role = REPLICA;
  }

  /** Another copy may have taken a write, or is about to. `writer` names it, if it is known. */
  revoke(writer?: string): void {
    const copy = this.#copy;
    this.epoch++;
    if (this.#role.is !== "candidate" && writer) {
      this.#role = { is: "replica", writer: { node: writer, heardAt: copy.env.now() } };
    } else this.resign();
    if (copy.disk.stalled) copy.changes.notify();
  }

  peerChanged(node: string): void {
    // A peer that has gone cannot have taken over without saying so, until it is back.
    if (!this.#copy.host.peers.get(node)) return;
    this.#missed?.delete(node);
    this.revoke();
  }

  disksChanged(): void {
    if (this.standsAside()) this.revoke();
    this.#copy.writer.review();
    this.#copy.changes.notify();
  }

  async #campaign(force: boolean): Promise<boolean> {
    let role = REPLICA;
    try {
      for (let tries = 0; tries < TAKE_OVER_TRIES && role !== OWNER; tries++) {
        const { epoch } = this;
        const { caughtUp, busy, unanswered } = await survey(this.#copy, true);
        // A peer that is connected and has not answered has not let go, and may yet acknowledge a racing update.
        if (unanswered || !(busy || caughtUp || force)) break;
        if (busy) await sleep(this.#copy.env, BUSY_PAUSE_MS << tries);
        else if (epoch === this.epoch) role = OWNER;
      }
    } finally {
      this.#role = role;
    }
    return role === OWNER;
  }

  #checkFit({ version, live, force }: Route): void {
    const copy = this.#copy;
    copy.checkOpen();
    if (version > copy.database.version) throw copy.refusal("outdated", "has an old record of the database");
    if (!copy.quorum.isVoter) throw copy.refusal("absent", "is not in the range's placement");
    if (force) return;
    if (this.standsAside(live)) throw this.stalledRefusal();
    const missing = live.filter((node) => node !== copy.host.node && !copy.host.peers.get(node));
    if (missing.length === 0) return;
    if (missing.filter((node) => this.#isSettling(node)).length > 0)
      throw copy.refusal("settling", "is connecting to its peers");
    if (copy.quorum.inMinority && live.length >= copy.quorum.majority)
      throw copy.refusal("isolated", "cannot reach its peers");
  }

  #isSettling(node: string): boolean {
    const now = this.#copy.env.now();
    this.#missed ??= new Map();
    const missed = this.#missed.get(node);
    const since = missed && now - missed.last < SETTLING_FORGOTTEN_MS ? missed.since : now;
    this.#missed.set(node, { since, last: now });
    return now - since < SETTLING_MS;
  }

  /** Roughly how many writes the most advanced peer has that this copy lacks. */
  #lag(): number {
    const { quorum, state } = this.#copy;
    const peers = [...quorum.reports.values()].map(({ clock }) => highestSeq(clock));
    return Math.max(0, ...peers) - highestSeq(state.applied);
  }
}
