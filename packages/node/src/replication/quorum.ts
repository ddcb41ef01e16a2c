import { type Clock, holdersOf, majorityOf, sameClock, ZERO } from "@shardfeed/core";
import type { Connection, Notice } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import type { CopyState } from "../copy/state.js";

type Report = Notice<"report">;

/** Reports that nobody waits for are sent on this beat, so that those of all copies share a frame. */
const REPORT_BEAT_MS = 100;

/** What a copy knows of the range's other copies, and so what is durable and what is stable. */
export class Quorum {
  /** From connected peers only: one that comes back may have lost its disk. */
  readonly reports = new Map<string, Report>();
  /** What each peer held when it was last heard, for display. */
  readonly lastHeld = new Map<string, Clock>();
  readonly #copy: Copy;
  #reportIsDue = false;

  constructor(copy: Copy) {
    this.#copy = copy;
  }

  get placement(): readonly string[] {
    return this.#copy.database.placement[this.#copy.range] ?? [];
  }

  get majority(): number {
    return majorityOf(this.placement.length);
  }

  /** Whether this copy counts towards a majority. One that is joining or leaving only replicates. */
  get isVoter(): boolean {
    return this.placement.includes(this.#copy.host.node);
  }

  /** The other copies, voters or not. */
  get peers(): string[] {
    const { database, range, host } = this.#copy;
    return holdersOf(database, range).filter((node) => node !== host.node);
  }

  /** How many voters this copy can reach, itself included. */
  get reachable(): number {
    const { node, peers } = this.#copy.host;
    return this.placement.filter((voter) => voter === node || peers.get(voter)).length;
  }

  /** How many of the other voters have said that their disks are stalled. */
  get stalled(): number {
    return this.placement.filter((voter) => this.#copy.host.peers.get(voter)?.stalled).length;
  }

  get connections(): Connection[] {
    return this.peers.flatMap((node) => this.#copy.host.peers.get(node) ?? []);
  }

  get allConnected(): boolean {
    return this.connections.length === this.peers.length;
  }

  get inMinority(): boolean {
    return this.reachable < this.majority;
  }

  get stable(): Clock {
    return this.peers.reduce(
      (clock, node) => this.#copy.log.meet(clock, this.lastHeld.get(node) ?? ZERO),
      this.#copy.clock,
    );
  }

  /** How many voters, this one included, are known to have synced `clock`. */
  holders(clock: Clock): number {
    return this.#votes().filter((held) => this.#copy.log.includes(held, clock)).length;
  }

  /** A peer counts only if both sides take it for a voter, since either's record may be the older. */
  #votes(): Clock[] {
    const clocks = this.isVoter ? [this.#copy.clock] : [];
    for (const [peer, { voter, clock }] of this.reports) if (voter && this.placement.includes(peer)) clocks.push(clock);
    return clocks;
  }

  /** The range's copies have changed. */
  regroup(): void {
    for (const peer of this.lastHeld.keys()) {
      if (this.peers.includes(peer)) continue;
      this.reports.delete(peer);
      this.lastHeld.delete(peer);
    }
    for (const connection of this.connections) this.report(connection, true);
    this.learn();
  }

  heard(report: Report, peer: string): void {
    const copy = this.#copy;
    if (!this.peers.includes(peer)) return;
    this.reports.set(peer, report);
    this.lastHeld.set(peer, report.clock);
    if (report.ask) this.report(copy.host.peers.get(peer));
    this.learn();
    copy.replication.review();
    copy.changes.notify();
  }

  /**
   * A commit has ended. Peers hear of it only if it changed what they care about, so idle copies are silent. Of new
   * entries only the `waiting` need to hear at once, such as their writer. The others hear of many commits together.
   */
  synced(before: CopyState, waiting: ReadonlySet<string> | undefined): void {
    const after = this.#copy.stored;
    const changed = (name: "applied" | "trimmed" | "purged"): boolean => !sameClock(before[name], after[name]);
    const urgent = changed("trimmed") || changed("purged") || before.rebuilding !== after.rebuilding;
    this.learn();
    if (!urgent && !changed("applied")) return;
    for (const connection of this.connections) if (urgent || waiting?.has(connection.peer)) this.report(connection);
    if (urgent || this.#reportIsDue) return;
    this.#reportIsDue = true;
    const { env } = this.#copy;
    env.after(Math.ceil(REPORT_BEAT_MS - (env.now() % REPORT_BEAT_MS)), () => {
      this.#reportIsDue = false;
      if (!this.#copy.closed) for (const connection of this.connections) this.report(connection);
    });
  }

  peerChanged(node: string): void {
    this.reports.delete(node);
    this.report(this.#copy.host.peers.get(node));
  }

  report(connection: Connection | undefined, ask = false): void {
    const { name, log, clock, durable, stored } = this.#copy;
    const { applied, trimmed, purged, rebuilding } = stored;
    const held = log.meet(durable, clock);
    connection?.notify("report", {
      copy: name,
      clock: applied,
      durable: held,
      trimmed,
      purged,
      rebuilding,
      voter: this.isVoter,
      ask,
    });
  }

  /** Works out what is durable and trimmed from what the copies have reported. */
  learn(): void {
    const copy = this.#copy;
    for (const report of this.reports.values()) {
      copy.learnDurable(report.durable);
      copy.learnTrimmed(report.trimmed);
    }
    copy.learnDurable(copy.log.heldByQuorum(copy.clock, this.#votes(), this.majority));
  }
}
