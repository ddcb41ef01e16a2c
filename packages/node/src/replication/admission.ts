/**
 * The gate through which a coordinator's requests enter a copy. It brings the copy up to date, so that a client reads
 * its own writes on whichever copy answers, or else refuses, so that the coordinator tries another.
 */
import { type Clock, highestSeq, isCurrent, ZERO } from "@shardfeed/core";
import { isForced, isOwnerRole, type Route, roleOf } from "@shardfeed/wire";
import type { DocumentIndex } from "../copy/documents.js";
import type { Ownership } from "./ownership.js";
import { type SurveyParts, survey } from "./survey.js";

interface Parts extends SurveyParts {
  readonly ownership: Ownership;
  readonly documents: Pick<DocumentIndex, "counts">;
}

/** How long requests are put off for a peer that the coordinator reaches and this node does not yet. */
const CONNECT_GRACE_MS = 700;
/** After this long without a request that missed the peer, its grace begins again. */
const CONNECT_GRACE_RESET_MS = 2000;
/** A copy that lacks more writes than this refuses at once, rather than keep a request waiting. */
const LAG_MAX = 5000;
const CURRENT_TIMEOUT_MS = 1000;
const DURABLE_TIMEOUT_MS = 2000;

export class Admission {
  /** The writes that a reader is entitled to see: those acknowledged here, and those that a survey found. */
  #acknowledged: Clock = ZERO;
  /** By peer, when requests first and last found it unconnected. */
  #missing: Map<string, { since: number; last: number }> | undefined;

  constructor(private readonly parts: Parts) {}

  /** Resolves once the copy can answer a request that came by `route`. A `change` needs the copy to be the owner. */
  async admit(route: Route, purpose: "read" | "change" = "read"): Promise<void> {
    const { replica, ownership } = this.parts;
    const role = roleOf(route);
    const forced = isForced(route);
    // A read leaves the range with an owner that only this coordinator cannot reach.
    const asOwner = isOwnerRole(role) && (purpose === "change" || !ownership.ownerOutOfReach(route));
    this.checkRoute(route);
    if (role === "newOwner" || role === "forcedNewOwner") ownership.resign();
    const isUpToDate = role === "continuing" || (asOwner && ownership.isOwner && isCurrent(replica));
    if (isUpToDate && !replica.state.rebuilding) return;

    if (!forced && this.#lag() > LAG_MAX) throw replica.refusal("behind", "is catching up");
    if (!(await replica.until(() => !replica.state.rebuilding, CURRENT_TIMEOUT_MS)))
      throw replica.refusal("absent", "is rebuilding");
    const caughtUp = asOwner ? await ownership.takeOver(forced) : (await survey(this.parts, "look")).caughtUp;
    this.noteAcknowledged(asOwner ? replica.applied : replica.synced);
    if (!forced && !(caughtUp && (await this.untilCurrent())))
      throw replica.refusal("behind", "lacks writes that another copy has");
    this.checkRoute(route);
  }

  /** Refuses if the route is no longer right for this copy, or another that the coordinator reaches would do better. */
  checkRoute(route: Route): void {
    const { replica, quorum } = this.parts;
    const { version, live } = route;
    if (version > replica.database.version) throw replica.refusal("outdated", "has an old record of the database");
    if (!quorum.isVoter) throw replica.refusal("absent", "is not in the range's placement");
    if (isForced(route)) return;
    if (quorum.shouldStepAside(live)) throw quorum.stalledRefusal();
    const missing = live.filter((node) => node !== replica.node && !quorum.connection(node));
    if (missing.length === 0) return;
    if (missing.filter((node) => this.#isWithinGrace(node)).length > 0)
      throw replica.refusal("settling", "is connecting to its peers");
    if (quorum.inMinority && live.length >= quorum.majority)
      throw replica.refusal("isolated", "cannot reach its peers");
  }

  /** Waits until the copy is current, unless no connected peer has what it lacks. Tells whether it is. */
  async untilCurrent(): Promise<boolean> {
    const { replica, quorum } = this.parts;
    const hasAllOfPeers = (): boolean => [...quorum.reports.values()].every(({ clock }) => replica.hasSynced(clock));
    await replica.until(() => isCurrent(replica) || (!quorum.allConnected && hasAllOfPeers()), CURRENT_TIMEOUT_MS);
    // The copy may have every entry in memory, and only be waiting for a slow disk.
    if (!isCurrent(replica) && replica.hasApplied(replica.durable)) await quorum.untilSynced(replica.applied);
    return isCurrent(replica);
  }

  /** Waits until this copy's disk has every acknowledged write. The peers' disks can make a quorum without it. */
  untilStored(): Promise<void> {
    return this.parts.quorum.untilSynced(this.#acknowledged);
  }

  /** Waits briefly until a feed would show every acknowledged write, with concurrent ones merged. */
  async untilVisible(): Promise<void> {
    const { replica, quorum, documents } = this.parts;
    const acknowledged = this.#acknowledged;
    if (!replica.hasSynced(acknowledged)) await quorum.untilSynced(acknowledged);
    const isVisible = (): boolean =>
      documents.counts.needingMerge === 0 &&
      replica.log.includes(quorum.inMinority ? replica.synced : replica.durable, acknowledged);
    await replica.until(() => isVisible() || quorum.shouldStepAside(), DURABLE_TIMEOUT_MS);
    if (!isVisible() && quorum.shouldStepAside()) throw quorum.stalledRefusal();
  }

  noteAcknowledged(clock: Clock): void {
    this.#acknowledged = this.parts.replica.log.join(this.#acknowledged, clock);
  }

  onPeerConnected(peer: string): void {
    this.#missing?.delete(peer);
  }

  /** Notes that a request has found `peer` unconnected, and tells whether that is recent enough to wait for it. */
  #isWithinGrace(peer: string): boolean {
    const now = this.parts.replica.env.now();
    this.#missing ??= new Map();
    const missed = this.#missing.get(peer);
    const since = missed && now - missed.last < CONNECT_GRACE_RESET_MS ? missed.since : now;
    this.#missing.set(peer, { since, last: now });
    return now - since < CONNECT_GRACE_MS;
  }

  /** Roughly how many writes the most advanced peer has that this copy lacks. */
  #lag(): number {
    const { replica, quorum } = this.parts;
    const peers = [...quorum.reports.values()].map(({ clock }) => highestSeq(clock));
    return Math.max(0, ...peers) - highestSeq(replica.applied);
  }
}
