/** Watches how long this node's commits take, and marks its disk as stalled or recovered by `nextDiskHealth`. */
import { type Env, HEALTHY_DISK, LATE_COMMIT_MS, nextDiskHealth, STATUS_PROTOCOL } from "@shardfeed/core";
import type { Connection, Peers } from "@shardfeed/wire";
import type { GroupCommit } from "../storage/group-commit.js";

const CHECK_MS = 250;
/** This key holds nothing. Writing it forces a sync. */
const PROBE_KEY = "~probe";

export class DiskWatchdog {
  #health = HEALTHY_DISK;
  /** The quickest sync of a peer during the commit that began at `commit`. */
  #quickest = { commit: Number.NaN, syncMs: Number.POSITIVE_INFINITY };
  readonly #asked = new Set<Connection>();
  #cancelCheck: (() => void) | undefined;

  constructor(
    private readonly parts: { readonly env: Env; readonly disk: GroupCommit; readonly peers: Peers },
    private readonly onChange: () => void,
  ) {
    parts.disk.onCommit = () => this.#scheduleCheck(LATE_COMMIT_MS);
  }

  /** Makes a sync for a peer that doubts its own disk. An idle disk would otherwise look healthy whatever its state. */
  probe(): Promise<void> {
    this.parts.disk.put(PROBE_KEY, "");
    return this.parts.disk.synced();
  }

  close(): void {
    this.parts.disk.onCommit = undefined;
    this.#cancelCheck?.();
  }

  #scheduleCheck(delayMs: number): void {
    this.#cancelCheck ??= this.parts.env.after(delayMs, () => {
      this.#cancelCheck = undefined;
      this.#check();
    });
  }

  #check(): void {
    const { disk } = this.parts;
    const now = this.parts.env.now();
    const commit = disk.committingSince;
    const commitMs = now - (commit ?? now);
    const peerSyncMs = this.#quickest.commit === commit ? this.#quickest.syncMs : Number.POSITIVE_INFINITY;
    this.#health = nextDiskHealth(this.#health, { now, commitMs, peerSyncMs });
    if (this.#health.stalled !== disk.stalled) this.#announce(commitMs, peerSyncMs);

    if (disk.stalled) disk.put(PROBE_KEY, "");
    else if (commit === undefined) return;
    // A commit that holds only a peer's probe starts no probes of its own, or slow disks would keep each other busy.
    const isInDoubt = commitMs >= LATE_COMMIT_MS && (disk.stalled || disk.hasUnsyncedOtherThan(PROBE_KEY));
    if (isInDoubt) for (const peer of this.parts.peers.connections) void this.#timePeerSync(peer, commit as number);
    this.#scheduleCheck(disk.stalled ? CHECK_MS : Math.max(CHECK_MS, LATE_COMMIT_MS - commitMs));
  }

  async #timePeerSync(peer: Connection, commit: number): Promise<void> {
    if (!peer.peer || peer.remote.protocol < STATUS_PROTOCOL || this.#asked.has(peer)) return;
    const askedAt = this.parts.env.now();
    this.#asked.add(peer);
    const answered = await peer.call("syncDisk", {}).catch(() => undefined);
    this.#asked.delete(peer);
    const syncMs = this.parts.env.now() - askedAt;
    if (!answered || commit !== this.parts.disk.committingSince) return;
    if (this.#quickest.commit !== commit || syncMs < this.#quickest.syncMs) this.#quickest = { commit, syncMs };
  }

  #announce(commitMs: number, peerSyncMs: number): void {
    const { log } = this.parts.env;
    const { stalled } = this.#health;
    const times = { commitMs: Math.round(commitMs), peerSyncMs: Math.round(peerSyncMs) };
    if (stalled) log.warn(times, "the disk is stalled: a sync is overdue, so other copies serve in this node's place");
    else log.info({}, "the disk has kept up for a while, so this node serves again");
    this.parts.disk.stalled = stalled;
    for (const connection of this.parts.peers.connections) connection.sendStatus();
    this.onChange();
  }
}
