import { ApiError, Condition, type Env } from "@shardfeed/core";
import {
  clusterDate,
  counter,
  durationHistogram,
  type Handlers,
  type Lag,
  type Peers,
  Refusal,
  type Sample,
  type Scrape,
  worstLags,
} from "@shardfeed/wire";
import type { GroupCommit } from "../storage/group-commit.js";
import type { Copies } from "./copies.js";
import { countBehind, handOver, hasHeardAll, lagsOf } from "./health.js";

interface Parts {
  readonly name: string;
  readonly env: Env;
  readonly disk: GroupCommit;
  readonly peers: Peers;
  readonly copies: Copies;
}

type Handler = (params: object, peer: string) => unknown;

/** How long a node that has just started waits for the others. After that they may be waiting for it. */
const JOIN_GRACE_MS = 5000;
/** Longer than a caller that was refused waits to try again. */
const REFUSAL_REMEMBERED_MS = 3000;
const FINISH_MS_MAX = 2000;
const HAND_OVER_MS_MAX = 2000;

/** A node's time in service: whether it is fit for it, what it has done, and its orderly leaving. */
export class NodeLifecycle {
  readonly #parts: Parts;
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

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#finished = new Condition(parts.env);
  }

  /** The node has begun to listen. */
  begin(): void {
    this.#joinedAt = this.#parts.env.now();
  }

  /** A coordinator has said which copies belong here. */
  configured(): void {
    this.#configured = true;
  }

  /** The same handlers, counted, and closed to routed requests once the node drains. */
  oversee(requests: Handlers["requests"]): Handlers["requests"] {
    const entries = Object.entries(requests as Record<string, Handler>);
    return Object.fromEntries(entries.map(([method, handle]) => [method, this.#overseen(method, handle)]));
  }

  /** Why an orchestrator should not yet stop the next node, if it should not. */
  async unreadiness(): Promise<string | undefined> {
    const { env, peers, copies, disk } = this.#parts;
    if (disk.stalled) return "The disk is stalled: its syncs are overdue, and those of other nodes are not.";
    const behind = await countBehind(copies.all);
    if (this.#draining) return "The node is stopping.";
    if (!peers.hasCoordinator && env.now() - peers.refusedAt < REFUSAL_REMEMBERED_MS) {
      return "No coordinator is connected, and connections are being refused. The log has the cause.";
    }
    if (env.now() - this.#joinedAt < JOIN_GRACE_MS) {
      if (!this.#configured) return "Waiting for a coordinator.";
      if (!copies.all.every(hasHeardAll)) return "Waiting for other nodes.";
    }
    return behind > 0 ? `Copies that are catching up: ${behind}.` : undefined;
  }

  /** Sends new requests on to other copies, finishes the writes under way, and lets the peers take what it holds. */
  async drain(): Promise<void> {
    const { env, copies } = this.#parts;
    this.#draining = true;
    await this.#finished.until(() => this.#writes === 0, FINISH_MS_MAX);
    const behind = await handOver(copies.all, HAND_OVER_MS_MAX);
    if (behind + this.#writes === 0) env.log.info({}, "handed over");
    else env.log.warn({ writes: this.#writes, copies: behind }, "stopping before the peers have caught up");
  }

  lags(): Lag[] {
    return worstLags(this.#parts.copies.all.filter(({ local }) => !local).flatMap(lagsOf));
  }

  collectMetrics(scrape: Scrape): void {
    const { env, disk, copies, peers } = this.#parts;
    const held = copies.all.filter(({ local }) => !local);
    const rebuilding = held.filter(({ state }) => state.rebuilding);
    const sharing = new Set(held.flatMap(({ quorum }) => quorum.peers));
    const links = [...sharing].map((peer): Sample => [{ peer }, Number(!!peers.get(peer))]);
    const now = env.now();
    scrape.add(this.#requests, this.#durations, disk.syncDurations);
    scrape.gauge("disk_stalled", "Whether this node has stepped aside because its syncs are overdue.", +disk.stalled);
    const pendingMs = now - (disk.committingSince ?? now);
    scrape.gauge("sync_pending_seconds", "The age of the commit in progress.", pendingMs / 1000);
    scrape.clockSkew(env.date() - clusterDate(env, peers.connections));
    scrape.gauge("copies", "Copies of ranges on this node.", held.length);
    scrape.gauge("copies_rebuilding", "Copies that began empty and have not caught up.", rebuilding.length);
    scrape.gauge("peer_connected", "Whether a node that shares a range with this one is connected.", links);
    scrape.lags(this.lags());
  }

  #overseen(method: string, handle: Handler): Handler {
    const { name, env } = this.#parts;
    const writes = Number(method === "write");
    return async (params, peer) => {
      const began = env.now();
      let outcome = "ok";
      this.#writes += writes;
      try {
        // On this reason the coordinator goes to the next copy at once, and never forces this one.
        if (this.#draining && "route" in params) throw new Refusal("absent", `${name} is stopping`);
        return await handle(params, peer);
      } catch (error) {
        outcome = error instanceof Refusal || error instanceof ApiError ? "refused" : "failed";
        throw error;
      } finally {
        this.#requests.inc({ method, outcome });
        this.#durations.observe({ method }, (env.now() - began) / 1000);
        this.#writes -= writes;
        if (this.#draining) this.#finished.notify();
      }
    };
  }
}
