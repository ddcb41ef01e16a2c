import type { Catalog } from "@shardfeed/catalog";
import { ApiError, copyName, type DatabaseRecord, type Env, rangeName, sleep } from "@shardfeed/core";
import {
  type Connection,
  isOwnerRole,
  Refusal,
  type Route,
  type RouteRole,
  routeAs,
  Unanswered,
} from "@shardfeed/wire";
import type { Cluster } from "../cluster/cluster.js";
import { missingDatabase } from "../cluster/databases.js";

export interface Target {
  readonly db: DatabaseRecord;
  readonly range: number;
  readonly local?: boolean;
  /** The copy to try first, if not the owner. */
  readonly prefer?: string | undefined;
  /** The preferred copy has already answered this reader, so it need not prove again that it is up to date. */
  readonly continuing?: boolean;
  /** The request may change what the range's feed shows. */
  readonly changes?: boolean;
  /** The request takes no route, so the copy that answers has not become the owner. */
  readonly anyCopy?: boolean;
}

/** Makes one attempt. It must be safe to repeat on another copy. */
export type Attempt<T> = (connection: Connection, to: { readonly copy: string; readonly route: Route }) => Promise<T>;

/** Whom this coordinator holds to be a copy's owner. */
interface Ownership {
  owner: string | undefined;
  /** Whether `owner` has answered since it was chosen. */
  confirmed: boolean;
  probeAfter: number;
  /** When a request that changes the range last ended. */
  changedAt: number;
}

const PATIENCE_MS = 4000;
/**
 * The most that one round of attempts takes from the patience. Otherwise one slow failure, or a pause of this process
 * after which it must connect again, would leave no time for another round.
 */
const ROUND_MS_MAX = 1000;
const RETRY_MS = 25;
const PROBE_INTERVAL_MS = 250;
const NEW_MS_MAX = 1000;

/** Rule 7, and the choice of owner: sends a request to the best live copy of a range, and on to the next. */
export class Router {
  substitutions = 0;
  readonly #cluster: Cluster;
  readonly #catalog: Catalog;
  readonly #env: Env;
  readonly #ownerships = new Map<string, Ownership>();

  constructor(cluster: Cluster, catalog: Catalog, env: Env) {
    this.#cluster = cluster;
    this.#catalog = catalog;
    this.#env = env;
    catalog.onDatabase((before, after) => {
      if (!before || before.uuid === after?.uuid) return;
      for (let range = 0; range < before.q; range++) {
        for (const local of [false, true]) this.#ownerships.delete(copyName(before.uuid, range, local));
      }
    });
  }

  /** The index by which a token names a node, which may have joined since `db` was read. */
  indexOf(db: DatabaseRecord, node: string): number {
    const now = this.#catalog.databases.get(db.name);
    return Math.max(0, (now?.uuid === db.uuid ? now : db).nodes.indexOf(node));
  }

  async send<T>(target: Target, attempt: Attempt<T>): Promise<T> {
    const env = this.#env;
    const causes = new Set<string>();
    for (let round = 1, spentMs = 0; spentMs <= PATIENCE_MS; round++) {
      const began = env.now();
      if (round > 1) await sleep(env, RETRY_MS * Math.min(round - 1, 4));
      const answer = await this.#round(target, attempt, causes, round === 1);
      if (answer) return answer.value;
      spentMs += Math.min(env.now() - began, ROUND_MS_MAX);
    }
    const why = [...causes].join("; ") || "none of its nodes is connected";
    throw new ApiError(
      "service_unavailable",
      `No copy of range ${rangeName(target.range, target.db.q)} can answer: ${why}.`,
    );
  }

  changedAt({ uuid }: DatabaseRecord, range: number): number {
    return this.#ownerships.get(copyName(uuid, range, false))?.changedAt ?? Number.NEGATIVE_INFINITY;
  }

  async #round<T>(
    target: Target,
    attempt: Attempt<T>,
    causes: Set<string>,
    first: boolean,
  ): Promise<{ value: T } | undefined> {
    const { range, prefer } = target;
    const db = this.#catalog.databases.get(target.db.name);
    if (db?.uuid !== target.db.uuid) throw missingDatabase();
    const copy = copyName(db.uuid, range, target.local ?? false);
    const live = (db.placement[range] ?? []).filter((node) => this.#cluster.connection(node));
    const ownership = this.#ownership(copy);
    const owner = live.find((node) => node === ownership.owner) ?? live[0];
    if (owner === undefined) return undefined;
    if (owner !== live[0])
      this.#probe(copy, { version: db.version, live }, live.slice(0, live.indexOf(owner)), ownership);

    const preferred = prefer !== undefined && live.includes(prefer) ? prefer : owner;
    const tries = [...new Set([preferred, owner, ...live])].map((node) => ({ node, force: false }));
    const refusals: { node: string; held: number }[] = [];
    /** An owner that declined only this reader. It keeps the range while another copy serves the reader. */
    let keeper: string | undefined;
    for (const { node, force } of tries) {
      const connection = this.#cluster.connection(node);
      if (!connection) return undefined;
      const asOwner = !target.anyCopy && (keeper ? node === keeper : node !== prefer || node === owner);
      let role: RouteRole;
      if (first && target.continuing && node === prefer && !force) role = "continuing";
      else if (!asOwner) role = force ? "forcedReplica" : "replica";
      else if (node === ownership.owner && ownership.confirmed) role = force ? "forcedOwner" : "owner";
      else role = force ? "forcedNewOwner" : "newOwner";
      const before = ownership.owner;
      const confirm = (): void => {
        // A slow answer from the old owner must not undo a handover made meanwhile.
        if (isOwnerRole(role) && ownership.owner === before) Object.assign(ownership, { owner: node, confirmed: true });
      };
      try {
        const value = await attempt(connection, {
          copy,
          route: routeAs(role, { version: db.version, live }),
        });
        confirm();
        if (prefer !== undefined && node !== prefer) this.substitutions++;
        return { value };
      } catch (error) {
        if (!(error instanceof Refusal || error instanceof Unanswered)) throw error;
        causes.add(error.message);
        if (asOwner && error instanceof Refusal && error.readerOnly) {
          keeper = node;
          confirm();
        }
        // The coordinator that changed the record may have died before it told the nodes.
        if (error instanceof Refusal && error.reason === "outdated") {
          await this.#cluster
            .configure(connection, { databases: [db], created: this.#ifNew(db) })
            .catch(() => undefined);
          return undefined;
        }
        if (error instanceof Unanswered ? !this.#cluster.connection(node) : error.reason === "settling")
          return undefined;
        if (error instanceof Refusal && error.reason !== "absent" && !force) refusals.push({ node, held: error.held });
      } finally {
        if (target.changes) ownership.changedAt = this.#env.now();
      }
      if (node === tries.at(-1)?.node && !force) {
        tries.push(...refusals.sort((a, b) => b.held - a.held).map((refusal) => ({ node: refusal.node, force: true })));
      }
    }
    return undefined;
  }

  /** A request may overtake another coordinator's word that a database is new, and its copies need no rebuilding. */
  #ifNew({ uuid, version, createdAt }: DatabaseRecord): string[] {
    return this.#catalog.sharing && version === 1 && Math.abs(this.#env.date() - createdAt) < NEW_MS_MAX ? [uuid] : [];
  }

  #ownership(copy: string): Ownership {
    let ownership = this.#ownerships.get(copy);
    if (!ownership) {
      ownership = { owner: undefined, confirmed: false, probeAfter: 0, changedAt: Number.NEGATIVE_INFINITY };
      this.#ownerships.set(copy, ownership);
    }
    return ownership;
  }

  /** Hands a range back to a copy that comes earlier in its placement, once that has caught up. No request waits for it. */
  #probe(copy: string, known: Pick<Route, "version" | "live">, earlier: readonly string[], ownership: Ownership): void {
    if (this.#env.now() < ownership.probeAfter) return;
    ownership.probeAfter = Number.POSITIVE_INFINITY;
    const route = routeAs("replica", known);
    const asked = earlier.map(
      (node) => this.#cluster.connection(node)?.call("ready", { copy, route }) ?? Promise.reject(),
    );
    void Promise.allSettled(asked).then((answers) => {
      const owner = earlier[answers.findIndex(({ status }) => status === "fulfilled")];
      if (owner) Object.assign(ownership, { owner, confirmed: false });
      ownership.probeAfter = this.#env.now() + PROBE_INTERVAL_MS;
    });
  }
}
