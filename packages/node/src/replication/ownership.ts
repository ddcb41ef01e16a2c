/**
 * Whether this copy is its range's owner, and how it becomes that.
 *
 * Among copies that can reach each other, at most one is the owner. To take over, a copy tells the others to let go,
 * and catches up with what they then hold. This is not consensus: each side of a partition gets an owner, and rule 5
 * merges their writes afterwards. Ownership only keeps two racing updates from both succeeding, and lets one copy
 * answer reads without asking the others.
 */
import { sleep, ZERO } from "@shardfeed/core";
import { type Connection, isForced, type Params, type Result, type Route } from "@shardfeed/wire";
import { type SurveyParts, survey } from "./survey.js";

const TAKEOVER_TRIES_MAX = 8;
const BUSY_PAUSE_MS = 10;
/** For this long after its last push or takeover, a peer is taken to be the owner still. */
const OWNER_REMEMBERED_MS = 10_000;

type Role =
  | { readonly is: "replica"; readonly owner?: { readonly node: string; readonly heardAt: number } }
  | { readonly is: "candidate"; readonly outcome: Promise<boolean> }
  | { readonly is: "owner" };

const REPLICA: Role = { is: "replica" };
const OWNER: Role = { is: "owner" };

export class Ownership {
  #epoch = 0;
  #role = REPLICA;

  constructor(private readonly parts: SurveyParts) {}

  /** Rises with each event after which another copy may have taken a write. A takeover must fit within one epoch. */
  get epoch(): number {
    return this.#epoch;
  }

  get isOwner(): boolean {
    return this.#role.is === "owner";
  }

  /**
   * The peer that is taking the range's writes, if the coordinator that chose `route` cannot reach it. If this copy
   * took the range, that peer's own coordinator would take it back, and so on, with a new branch for every write.
   */
  ownerOutOfReach(route: Route): Connection | undefined {
    const { replica, quorum } = this.parts;
    const owner = this.#role.is === "replica" ? this.#role.owner : undefined;
    if (!owner || isForced(route) || route.live.includes(owner.node)) return undefined;
    return replica.env.now() - owner.heardAt < OWNER_REMEMBERED_MS ? quorum.connection(owner.node) : undefined;
  }

  /** Resolves true if the copy is then the owner. With `force` it does not insist on catching up first. */
  takeOver(force: boolean): Promise<boolean> {
    if (this.#role.is === "owner") return Promise.resolve(true);
    if (this.#role.is === "candidate") return this.#role.outcome;
    const outcome = this.#campaign(force);
    this.#role = { is: "candidate", outcome };
    return outcome;
  }

  /** It never waits for the disk, so a copy whose disk hangs can still let go of the range. */
  answerSurvey({ takeOver }: Params<"survey">, peer: string): Result<"survey"> {
    const { replica, quorum } = this.parts;
    const { log, node, database } = replica;
    const { stalled } = quorum.disk;
    // Of two copies that take over at once, the earlier in the placement wins.
    const precedes = quorum.placement.indexOf(node) < quorum.placement.indexOf(peer);
    const busy = takeOver && this.#role.is === "candidate" && precedes;
    if (takeOver && !busy) this.revoke(peer);
    quorum.reportTo(peer);
    // Nobody can pull entries that wait for a stalled disk. `serveWrite` does not acknowledge them after this answer.
    const held = stalled ? replica.synced : replica.applied;
    // The peer may judge by this answer what is lost (rule 8). If it may not know our newest branches, it gets them
    // all.
    const known = quorum.reports.get(peer)?.clock ?? ZERO;
    const clock = takeOver || Object.keys(held).every((uuid) => log.reaches(known, uuid)) ? held : log.unfold(held);
    return { clock, busy, version: database.version, stalled };
  }

  /** Makes the next request take over again, and so survey the peers. A takeover that is under way goes on. */
  resign(): void {
    if (this.isOwner) this.#role = REPLICA;
  }

  /** Another copy may have taken a write, or is about to, so a takeover that is under way starts again. */
  revoke(newOwner?: string): void {
    const { replica, quorum } = this.parts;
    this.#epoch++;
    if (this.#role.is !== "candidate" && newOwner) {
      this.#role = { is: "replica", owner: { node: newOwner, heardAt: replica.env.now() } };
    } else this.resign();
    // Writes that wait for a stalled disk give up when the epoch changes.
    if (quorum.disk.stalled) replica.notify();
  }

  async #campaign(force: boolean): Promise<boolean> {
    let role = REPLICA;
    try {
      for (let tries = 0; tries < TAKEOVER_TRIES_MAX && role !== OWNER; tries++) {
        const epoch = this.#epoch;
        const { caughtUp, busy, unanswered } = await survey(this.parts, "takeOver");
        // A peer that is connected and has not answered has not let go, and may yet acknowledge a racing update.
        if (unanswered || !(busy || caughtUp || force)) break;
        if (busy) await sleep(this.parts.replica.env, BUSY_PAUSE_MS << tries);
        else if (epoch === this.#epoch) role = OWNER;
      }
    } finally {
      this.#role = role;
    }
    return role === OWNER;
  }
}
