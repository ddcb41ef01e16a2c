/**
 * What a copy knows of the range's other copies: which are connected, and what each has synced.
 *
 * After each commit a copy sends its peers a *report* of its clocks. Counting the reports tells every copy, with no
 * further agreement, which entries are on a majority and so durable. An idle range sends nothing.
 */
import { type Clock, holdersOf, majorityOf, type ReplicaState, sameClock, ZERO } from "@shardfeed/core";
import { type Connection, type Notice, type Peers, Refusal } from "@shardfeed/wire";
import type { DiskStatus } from "../copy/copy-storage.js";
import type { Replica } from "../copy/replica.js";
import { SYNC_TIMEOUT_MS } from "../storage/group-commit.js";

type Report = Notice<"report">;

/** Reports that nobody waits for are sent at multiples of this interval, so that those of all copies share a frame. */
const REPORT_INTERVAL_MS = 100;

export class Quorum {
  readonly disk: DiskStatus;
  readonly #replica: Replica;
  readonly #links: Pick<Peers, "get">;
  readonly #reports = new Map<string, Report>();
  readonly #lastHeld = new Map<string, Clock>();
  /** This copy's state as its last commit stored it, which is what it reports. */
  #stored: ReplicaState;
  #isReportScheduled = false;
  #isAbstaining = false;

  constructor({ replica, peers, disk }: { replica: Replica; peers: Pick<Peers, "get">; disk: DiskStatus }) {
    this.disk = disk;
    this.#replica = replica;
    this.#links = peers;
    this.#stored = replica.state;
  }

  /** The latest report of each connected peer. One that has been away is not trusted, as it may have lost its disk. */
  get reports(): ReadonlyMap<string, Report> {
    return this.#reports;
  }

  /** What each peer held when it last reported, connected or not. This is only for display. */
  get lastHeld(): ReadonlyMap<string, Clock> {
    return this.#lastHeld;
  }

  /** The *voters*: the copies that count towards a majority. One that is joining or leaving only replicates. */
  get placement(): readonly string[] {
    return this.#replica.database.placement[this.#replica.range] ?? [];
  }

  get majority(): number {
    return majorityOf(this.placement.length);
  }

  get isVoter(): boolean {
    return !this.#isAbstaining && this.placement.includes(this.#replica.node);
  }

  /** A copy that is about to be rebuilt acts as one that is leaving: it replicates, and neither votes nor serves. */
  setAbstaining(isAbstaining: boolean): void {
    this.#isAbstaining = isAbstaining;
    this.exchangeReports();
    this.learnFromReports();
  }

  /** The other copies, voters or not. */
  get peers(): string[] {
    const { database, range, node } = this.#replica;
    return holdersOf(database, range).filter((holder) => holder !== node);
  }

  /** This copy is included. */
  get reachableVoters(): number {
    return this.placement.filter((voter) => voter === this.#replica.node || this.connection(voter)).length;
  }

  /** How many of the other voters have said that their disks are stalled. */
  get stalledVoters(): number {
    return this.placement.filter((voter) => this.connection(voter)?.stalled).length;
  }

  get connections(): Connection[] {
    return this.peers.flatMap((peer) => this.connection(peer) ?? []);
  }

  get allConnected(): boolean {
    return this.connections.length === this.peers.length;
  }

  /** Whether every other copy is there, and the range's writes can have their majority without this one. */
  get isSpare(): boolean {
    return this.allConnected && this.placement.filter((voter) => this.#isFit(voter)).length >= this.majority;
  }

  get inMinority(): boolean {
    return this.reachableVoters < this.majority;
  }

  /** What every copy has synced. */
  get stable(): Clock {
    const { log, synced } = this.#replica;
    return this.peers.reduce((clock, peer) => log.meet(clock, this.#lastHeld.get(peer) ?? ZERO), synced);
  }

  connection(node: string): Connection | undefined {
    return this.#links.get(node);
  }

  /** How many voters, this one included, are known to have synced `clock`. */
  countHolders(clock: Clock): number {
    return this.#votes().filter((held) => this.#replica.log.includes(held, clock)).length;
  }

  haveAllPurged(clock: Clock): boolean {
    const states = [this.#stored, ...this.#reports.values()];
    return states.filter(({ purged }) => this.#replica.log.includes(purged, clock)).length > this.peers.length;
  }

  /** Whether this node's disk is stalled, and one of the `reachable` nodes can serve the range in its place. */
  shouldStepAside(reachable: readonly string[] = this.placement): boolean {
    return this.disk.stalled && reachable.some((node) => this.#isFit(node));
  }

  /** The refusal claims that the copy holds nothing, so the coordinator forces it only when every other has failed. */
  stalledRefusal(): Refusal {
    return new Refusal("behind", `${this.#replica.node} is waiting for its disk`, 0);
  }

  /** Waits until this copy has synced `clock`, or `isSafe` holds. Refuses if another copy could answer sooner. */
  async untilSynced(clock: Clock, isSafe = (): boolean => false): Promise<void> {
    const isDone = (): boolean => this.#replica.hasSynced(clock) || isSafe();
    await this.#replica.until(() => isDone() || this.shouldStepAside(), SYNC_TIMEOUT_MS);
    if (!isDone()) throw this.stalledRefusal();
  }

  /** Copies have joined or left the range. */
  onGroupChanged(): void {
    for (const peer of this.#lastHeld.keys()) {
      if (this.peers.includes(peer)) continue;
      this.#reports.delete(peer);
      this.#lastHeld.delete(peer);
    }
    this.exchangeReports();
    this.learnFromReports();
  }

  onReport(report: Report, peer: string): void {
    this.#reports.set(peer, report);
    this.#lastHeld.set(peer, report.clock);
    if (report.ask) this.reportTo(peer);
    this.learnFromReports();
  }

  /**
   * A commit has stored `state`. Peers hear of it only if it changed something that they care about. Of new entries
   * only the `waiting` peers hear at once, such as the writer that needs a quorum. The others hear of many commits
   * together.
   */
  onSynced(state: ReplicaState, waiting: ReadonlySet<string> | undefined): void {
    const before = this.#stored;
    this.#stored = state;
    const changed = (clock: "applied" | "trimmed" | "purged"): boolean => !sameClock(before[clock], state[clock]);
    const isUrgent = changed("trimmed") || changed("purged") || before.rebuilding !== state.rebuilding;
    this.learnFromReports();
    if (!isUrgent && !changed("applied")) return;
    for (const peer of this.peers) if (isUrgent || waiting?.has(peer)) this.reportTo(peer);
    if (isUrgent || this.#isReportScheduled) return;
    this.#isReportScheduled = true;
    const { env } = this.#replica;
    env.after(Math.ceil(REPORT_INTERVAL_MS - (env.now() % REPORT_INTERVAL_MS)), () => {
      this.#isReportScheduled = false;
      for (const peer of this.peers) this.reportTo(peer);
    });
  }

  onPeerChanged(peer: string): void {
    this.#reports.delete(peer);
    this.reportTo(peer);
  }

  /** Reports to every peer, and asks each for its own report. */
  exchangeReports(): void {
    for (const peer of this.peers) this.reportTo(peer, true);
  }

  reportTo(peer: string, ask = false): void {
    const { name, log, synced, durable, closed } = this.#replica;
    const { applied, trimmed, purged, rebuilding } = this.#stored;
    const clocks = { clock: applied, durable: log.meet(durable, synced), trimmed, purged };
    if (!closed)
      this.connection(peer)?.notify("report", { copy: name, ...clocks, rebuilding, voter: this.isVoter, ask });
  }

  /** Works out what is durable and trimmed from what the copies have reported. */
  learnFromReports(): void {
    const replica = this.#replica;
    for (const { durable, trimmed } of this.#reports.values()) replica.learn(durable, trimmed);
    replica.learn(replica.log.heldByQuorum(replica.synced, this.#votes(), this.majority));
  }

  #isFit(peer: string): boolean {
    return this.connection(peer)?.stalled === false && this.#reports.get(peer)?.rebuilding === false;
  }

  /** A peer counts only if both sides take it for a voter, since either may have the older record of the database. */
  #votes(): Clock[] {
    const clocks = this.isVoter ? [this.#replica.synced] : [];
    for (const [peer, { voter, clock }] of this.#reports)
      if (voter && this.placement.includes(peer)) clocks.push(clock);
    return clocks;
  }
}
