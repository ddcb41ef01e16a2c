/** A node from its start to its stop: whether it is ready, what its requests have cost, and how it drains. */
import { ApiError, Condition, type Env } from "@shardfeed/core";
import type { Handlers, Lag, Peers, Sample, Scrape } from "@shardfeed/wire";
import { clockSkewMs, counter, durationHistogram, Refusal, worstLags } from "@shardfeed/wire";
import type { GroupCommit } from "../storage/group-commit.js";
import type { Copies } from "./copies.js";
import { countBehind, handOver, hasHeardAllPeers, lagsOf } from "./health.js";

interface Parts {
  readonly name: string;
  readonly env: Env;
  readonly disk: GroupCommit;
  readonly peers: Peers;
  readonly copies: Copies;
}

type Handler = (params: { copy?: string }, peer: string) => unknown;

/** How long a node that has just started waits for the others. After that they may be waiting for it. */
const JOIN_GRACE_MS = 5000;
/** Longer than a process that was refused waits before it tries again, so that the cause is reported without a gap. */
const REFUSAL_REMEMBERED_MS = 3000;
const FINISH_MS_MAX = 2000;
const HAND_OVER_MS_MAX = 2000;

export class NodeLifecycle {
  readonly #requests = counter("node_requests_total", "Requests from coordinators and other nodes.", [
    "method",
    "outcome",
  ]);
  readonly #durations = durationHistogram("node_request_duration_seconds", "How long those requests took.", ["method"]);
  readonly #finished: Condition;
  #joinedAt = 0;
  #configured = false;
  #writes = 0;
  #draining = false;

  constructor(private readonly parts: Parts) {
    this.#finished = new Condition(parts.env);
  }

  onListening(): void {
    this.#joinedAt = this.parts.env.now();
  }

  /** A coordinator has said which copies belong here. */
  onConfigured(): void {
    this.#configured = true;
  }

  /** Wraps the handlers so that they are measured, and refuse once the node drains or their copy has closed. */
  wrap(requests: Handlers["requests"]): Handlers["requests"] {
    const entries = Object.entries(requests as Record<string, Handler>);
    return Object.fromEntries(entries.map(([method, handle]) => [method, this.#wrapHandler(method, handle)]));
  }

  /** Why the node is not ready, if it is not. In a rolling restart, the next node must wait until this one is. */
  async unreadiness(): Promise<string | undefined> {
    const { env, peers, copies, disk } = this.parts;
    if (disk.stalled) return "The disk is stalled: its syncs are overdue, and those of other nodes are not.";
    const sealed = copies.splits.filter(({ isSealed }) => isSealed).length;
    const behind = sealed + (await countBehind(copies.all));
    if (this.#draining) return "The node is stopping.";
    if (!peers.hasCoordinator && env.now() - peers.refusedAt < REFUSAL_REMEMBERED_MS) {
      return "No coordinator is connected, and connections are being refused. The log has the cause.";
    }
    if (env.now() - this.#joinedAt < JOIN_GRACE_MS) {
      if (!this.#configured) return "Waiting for a coordinator.";
      if (!copies.all.every(hasHeardAllPeers)) return "Waiting for other nodes.";
    }
    return behind > 0 ? `Copies that are catching up: ${behind}.` : undefined;
  }

  /** Sends new requests on to other copies, finishes the writes under way, and lets the peers take what it holds. */
  async drain(): Promise<void> {
    const { env, copies } = this.parts;
    this.#draining = true;
    await this.#finished.until(() => this.#writes === 0, FINISH_MS_MAX);
    const behind = await handOver(copies.all, HAND_OVER_MS_MAX);
    if (behind + this.#writes === 0) env.log.info({}, "handed over");
    else env.log.warn({ writes: this.#writes, copies: behind }, "stopping before the peers have caught up");
  }

  lags(): Lag[] {
    return worstLags(this.parts.copies.all.filter(({ replica }) => !replica.local).flatMap(lagsOf));
  }

  collectMetrics(scrape: Scrape): void {
    const { env, disk, copies, peers } = this.parts;
    const held = copies.all.filter(({ replica }) => !replica.local);
    const rebuilding = held.filter(({ replica }) => replica.state.rebuilding);
    const sharing = new Set(held.flatMap(({ quorum }) => quorum.peers));
    const links = [...sharing].map((peer): Sample => [{ peer }, Number(!!peers.get(peer))]);
    const now = env.now();
    scrape.add(this.#requests, this.#durations, disk.syncDurations);
    scrape.gauge("disk_stalled", "Whether this node has stepped aside because its syncs are overdue.", +disk.stalled);
    const pendingMs = now - (disk.committingSince ?? now);
    scrape.gauge("sync_pending_seconds", "The age of the commit in progress.", pendingMs / 1000);
    scrape.clockSkew(clockSkewMs(env, peers.connections));
    scrape.gauge("copies", "Copies of ranges on this node.", held.length);
    scrape.gauge("copies_rebuilding", "Copies that began empty and have not caught up.", rebuilding.length);
    scrape.gauge("peer_connected", "Whether a node that shares a range with this one is connected.", links);
    scrape.lags(this.lags());
  }

  #wrapHandler(method: string, handle: Handler): Handler {
    const { name, env, copies } = this.parts;
    const writes = Number(method === "write");
    return async (params, peer) => {
      const began = env.now();
      let outcome = "ok";
      this.#writes += writes;
      const copy = params.copy === undefined ? undefined : copies.find(params.copy);
      try {
        // For this reason, the coordinator goes to the next copy at once, and never forces this one.
        if (this.#draining && "route" in params) throw new Refusal("absent", `${name} is stopping`);
        const answer = await handle(params, peer);
        // A copy that has closed meanwhile may have read keys that were being deleted.
        copy?.storage.assertOpen();
        return answer;
      } catch (error) {
        outcome = error instanceof Refusal || error instanceof ApiError ? "refused" : "failed";
        throw error instanceof ApiError && copy?.storage.closed ? copy.storage.closedRefusal() : error;
      } finally {
        this.#requests.inc({ method, outcome });
        this.#durations.observe({ method }, (env.now() - began) / 1000);
        this.#writes -= writes;
        if (this.#draining) this.#finished.notify();
      }
    };
  }
}
