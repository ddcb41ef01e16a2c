import { type Clock, highestSeq, includes, isCurrent, join, sleep, ZERO } from "@shardfeed/core";
import type { Params, Result, Route } from "@shardfeed/wire";
import type { Copy } from "./copy.js";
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

/**
 * Decides whether a copy may answer, and brings it up to date first.
 *
 * Among copies that can reach each other at most one is owning: to take over, a copy tells the others to stop, and
 * catches up with what they then hold. This is no consensus, and nothing is lost without it. It keeps two racing
 * updates from both succeeding, and lets the owner answer reads without asking anyone.
 */
export class Ownership {
  owning = false;
  readonly #copy: Copy;
  #takingOver: Promise<boolean> | undefined;
  /** Counts the events after which another copy may have taken a write. */
  #upsets = 0;
  /** What a fresh feed must show as soon as it is durable: acknowledged writes, and what the peers were found to hold. */
  #promised: Clock = ZERO;
  #missed: Map<string, { since: number; last: number }> | undefined;

  constructor(copy: Copy) {
    this.#copy = copy;
  }

  /** Returns once the copy is fit to answer a request that came by `route`, or refuses. */
  async prepare(route: Route): Promise<void> {
    const copy = this.#copy;
    this.#checkReach(route);
    if (route.renew && !this.#takingOver) this.owning = false;
    if (!copy.state.rebuilding && (!route.fresh || (route.own && this.owning && isCurrent(copy)))) return;

    if (!route.force && this.#lag() > LAG_MAX) throw copy.refusal("behind", "is catching up");
    if (!(await copy.changes.until(() => !copy.state.rebuilding, CURRENT_TIMEOUT_MS))) {
      throw copy.refusal("absent", "is rebuilding");
    }
    const caughtUp = route.own ? await this.takeOver(route.force) : (await survey(copy, false)).caughtUp;
    this.promise(copy.clock);
    if (!route.force && !(caughtUp && (await this.untilCurrent())))
      throw copy.refusal("behind", "lacks writes that another copy has");
    this.#checkReach(route);
  }

  /** Waits, if there is any hope of it, until the copy is current. */
  async untilCurrent(): Promise<boolean> {
    const copy = this.#copy;
    const hopeless = (): boolean => !copy.quorum.allConnected && !copy.replication.lagging;
    await copy.changes.until(() => isCurrent(copy) || hopeless(), CURRENT_TIMEOUT_MS);
    copy.checkOpen();
    return isCurrent(copy);
  }

  /** Waits briefly until a feed would show every write that was acknowledged or found, merged. */
  async untilShown(): Promise<void> {
    const copy = this.#copy;
    const shown = (): boolean => includes(copy.quorum.inMinority ? copy.clock : copy.durable, this.#promised);
    await copy.changes.until(() => copy.state.splits === 0 && shown(), DURABLE_TIMEOUT_MS);
    copy.checkOpen();
  }

  promise(clock: Clock): void {
    this.#promised = join(this.#promised, clock);
  }

  /** Resolves true if the copy is owning. With `force` it does not insist on catching up. */
  takeOver(force: boolean): Promise<boolean> {
    if (this.owning) return Promise.resolve(true);
    this.#takingOver ??= this.#tryToTakeOver(force).finally(() => {
      this.#takingOver = undefined;
    });
    return this.#takingOver;
  }

  /** Answers a peer's survey, once all that this copy has taken is synced. */
  async surveyed({ takeOver }: Params<"survey">, peer: string): Promise<Result<"survey">> {
    const copy = this.#copy;
    const { placement } = copy.quorum;
    const busy = takeOver && !!this.#takingOver && placement.indexOf(copy.host.node) < placement.indexOf(peer);
    if (takeOver && !busy) this.upset();
    if (copy.clock !== copy.state.applied) await copy.disk.synced();
    copy.checkOpen();
    copy.quorum.report(copy.host.peers.get(peer));
    return { clock: copy.clock, busy, version: copy.database.version };
  }

  upset(): void {
    this.owning = false;
    this.#upsets++;
  }

  peerChanged(node: string): void {
    // A peer that has gone cannot have taken over without saying so, until it is back.
    if (!this.#copy.host.peers.get(node)) return;
    this.#missed?.delete(node);
    this.upset();
  }

  async #tryToTakeOver(force: boolean): Promise<boolean> {
    for (let tries = 0; tries < TAKE_OVER_TRIES; tries++) {
      const upsets = this.#upsets;
      const { caughtUp, busy } = await survey(this.#copy, true);
      if (busy) await sleep(this.#copy.env, BUSY_PAUSE_MS << tries);
      else if (!caughtUp && !force) return false;
      else if (upsets === this.#upsets) {
        this.owning = true;
        return true;
      }
    }
    return false;
  }

  #checkReach({ version, live, force }: Route): void {
    const copy = this.#copy;
    copy.checkOpen();
    if (version > copy.database.version) throw copy.refusal("outdated", "has an old record of the database");
    if (!copy.quorum.isVoter) throw copy.refusal("absent", "is not in the range's placement");
    if (force) return;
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
