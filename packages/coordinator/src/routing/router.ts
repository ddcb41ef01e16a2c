/**
 * Chooses the copy of a range that a request goes to, and fails over to the next. This is the coordinator's half of
 * rule 7 (substitute), and the choice of owner. The other half is the copy's, which refuses what it cannot serve.
 *
 * A request is sent in rounds until a copy answers or the retry budget is spent. A round tries the live copies in the
 * order of `candidates`, each in the role that `chooseRole` gives it. When the owner dies, its call fails and it is no
 * longer live. The next round therefore asks the first live copy of the placement as `newOwner`, which makes that copy
 * take the range over. Once it has answered, it stays the owner until `#handBack` finds that an earlier copy is ready.
 */
import type { Catalog } from "@shardfeed/catalog";
import { ApiError, copyName, type DatabaseRecord, type Env, rangeName, sleep } from "@shardfeed/core";
import { type Connection, isOwnerRole, Refusal, type Route, routeAs, Unanswered } from "@shardfeed/wire";
import type { Cluster } from "../cluster/cluster.js";
import { databaseNotFound } from "../cluster/databases.js";
import { RangeSplit } from "./range-split.js";
import { type Candidate, candidates, chooseRole, type Intent, type Round, shouldOwn } from "./round.js";

export interface Target {
  readonly db: DatabaseRecord;
  readonly range: number;
  /** Addresses the range's `_local` documents, which have copies and an owner of their own. */
  readonly local?: boolean;
  /** The default is a read from the owner. */
  readonly intent?: Intent;
}

/** Sends the request to one copy. It must be safe to repeat on another copy. */
export type Attempt<T> = (connection: Connection, to: { readonly copy: string; readonly route: Route }) => Promise<T>;

/** What this coordinator believes about the owner of a range. The copies decide among themselves who really is. */
interface OwnerHint {
  owner: string | undefined;
  /** Whether `owner` has answered since it was chosen. */
  confirmed: boolean;
  /** The earliest time at which `#handBack` may ask again. */
  probeAfter: number;
  /** When the last write or trim through this coordinator ended. */
  changedAt: number;
}

type RoutedRound = Round & { readonly db: DatabaseRecord; readonly copy: string; readonly ownership: OwnerHint };
type Answer<T> = { readonly value: T } | undefined;

const RETRY_BUDGET_MS = 4000;
/** A round is charged at most this, so that one slow failure or a pause of this process leaves time for another. */
const ROUND_MS_MAX = 1000;
const RETRY_MS = 25;
const PROBE_INTERVAL_MS = 250;
const NEW_DATABASE_MS_MAX = 1000;

export class Router {
  /** How many reads were served by a copy other than the reader's own. */
  substitutions = 0;
  readonly #ownerships = new Map<string, OwnerHint>();
  /** The names of each record's copies. Every page looks all of them up, and a new string would be hashed each time. */
  readonly #copyNames = new WeakMap<DatabaseRecord, string[]>();

  constructor(
    private readonly cluster: Pick<Cluster, "connection" | "configure">,
    private readonly catalog: Catalog,
    private readonly env: Env,
  ) {
    catalog.onDatabase((before, after) => {
      if (!before || (before.uuid === after?.uuid && before.q === after.q)) return;
      for (let range = 0; range < before.q; range++) {
        for (const local of [false, true]) this.#ownerships.delete(copyName(before, range, local));
      }
    });
  }

  /** The index by which a token names a node. It uses the latest record, as the node may be newer than `db`. */
  indexOf(db: DatabaseRecord, node: string): number {
    const latest = this.catalog.databases.get(db.name);
    return Math.max(0, (latest?.uuid === db.uuid ? latest : db).nodes.indexOf(node));
  }

  /** The record to divide a request by. It is `db` itself unless the ranges have been split since. */
  latest(db: DatabaseRecord): DatabaseRecord {
    const latest = this.catalog.databases.get(db.name);
    return latest?.uuid === db.uuid && latest.q > db.q ? latest : db;
  }

  /** Runs a task that divides a request among the ranges, and again with the new record if they are split meanwhile. */
  acrossSplits<T>(known: DatabaseRecord, task: (db: DatabaseRecord) => Promise<T>): Promise<T> {
    const db = this.latest(known);
    return task(db).catch((error) => {
      if (error instanceof RangeSplit && this.latest(db) !== db) return this.acrossSplits(db, task);
      throw error;
    });
  }

  /**
   * Resolves only if the ranges have not been split since this record. The catalog may be behind, so every node of the
   * database is asked whether it still has its copies under their old names.
   */
  async confirmUnsplit(db: DatabaseRecord): Promise<void> {
    const ask = (node: string): Promise<unknown> => {
      const range = db.placement.findIndex((nodes) => nodes.includes(node));
      return this.cluster.connection(node)?.call("inspect", { copy: copyName(db, range, false) }) ?? Promise.reject();
    };
    const answers = await Promise.allSettled([...new Set(db.placement.flat())].map(ask));
    await this.catalog.refresh();
    if (this.latest(db) !== db) throw new RangeSplit();
    if (answers.every(({ status }) => status === "fulfilled")) return;
    throw new ApiError("service_unavailable", "The token is from after a split that this coordinator cannot confirm.");
  }

  /** Sends a read to each of the range's copies, once. It is for answers that no single copy can give, as in rule 8. */
  async askEveryCopy<T>(target: Target, attempt: Attempt<T>): Promise<PromiseSettledResult<T>[]> {
    const db = this.catalog.databases.get(target.db.name);
    if (db?.uuid !== target.db.uuid) throw databaseNotFound();
    if (db.q > target.db.q) throw new RangeSplit();
    if (db.q < target.db.q) throw new ApiError("service_unavailable", "This coordinator has yet to learn of a split.");
    const nodes = db.placement[target.range] ?? [];
    const route = routeAs("forcedReplica", { version: db.version, live: [] });
    const to = { copy: copyName(db, target.range, target.local ?? false), route };
    const connections = nodes.map((node) => this.cluster.connection(node));
    return Promise.allSettled(
      connections.map((connection) => (connection ? attempt(connection, to) : Promise.reject())),
    );
  }

  changedAt(db: DatabaseRecord, range: number): number {
    let names = this.#copyNames.get(db);
    if (!names) {
      names = db.placement.map((_, each) => copyName(db, each, false));
      this.#copyNames.set(db, names);
    }
    return this.#ownerships.get(names[range] as string)?.changedAt ?? Number.NEGATIVE_INFINITY;
  }

  async send<T>(target: Target, attempt: Attempt<T>): Promise<T> {
    const causes = new Set<string>();
    for (let retries = 0, spentMs = 0; spentMs <= RETRY_BUDGET_MS; retries++) {
      const began = this.env.now();
      if (retries > 0) await sleep(this.env, RETRY_MS * Math.min(retries, 4));
      const answer = await this.#round(target, retries === 0, attempt, causes);
      if (answer) return answer.value;
      spentMs += Math.min(this.env.now() - began, ROUND_MS_MAX);
    }
    const range = rangeName(target.range, target.db.q);
    const why = [...causes].join("; ") || "none of its nodes is connected";
    throw new ApiError("service_unavailable", `No copy of range ${range} can answer: ${why}.`);
  }

  /** Resolves with the first answer, or with undefined if another round is needed. Adds each failure to `causes`. */
  async #round<T>(target: Target, isFirst: boolean, attempt: Attempt<T>, causes: Set<string>): Promise<Answer<T>> {
    const round = this.#beginRound(target, isFirst);
    if (!round) return undefined;
    const { db, copy, live, intent, ownership } = round;
    for (const candidate of candidates(round)) {
      const { node } = candidate;
      const connection = this.cluster.connection(node);
      if (!connection) return undefined;
      const role = chooseRole(round, candidate);
      const ownerBefore = ownership.owner;
      const confirmOwner = (): void => {
        // A slow answer from the old owner must not undo a handover that was made in the meantime.
        if (!isOwnerRole(role) || ownership.owner !== ownerBefore) return;
        Object.assign(ownership, { owner: node, confirmed: true });
      };
      try {
        const value = await attempt(connection, { copy, route: routeAs(role, { version: db.version, live }) });
        confirmOwner();
        if (intent.node !== undefined && node !== intent.node) this.substitutions++;
        return { value };
      } catch (error) {
        if (!(error instanceof Refusal || error instanceof Unanswered)) throw error;
        causes.add(error.message);
        if (error instanceof Refusal) {
          recordRefusal(round, candidate, error, confirmOwner);
          if (error.reason === "outdated") await this.#sendRecord(connection, db);
        }
        if (this.#endsRound(node, error)) return undefined;
      } finally {
        if (intent.kind === "write") ownership.changedAt = this.env.now();
      }
    }
    return undefined;
  }

  /** Chooses the owner: the remembered one while it is live, or else the first live copy of the placement. */
  #beginRound(target: Target, isFirst: boolean): RoutedRound | undefined {
    const { range, local = false, intent = { kind: "read" } } = target;
    const db = this.catalog.databases.get(target.db.name);
    if (db?.uuid !== target.db.uuid) throw databaseNotFound();
    if (db.q > target.db.q) throw new RangeSplit();
    if (db.q < target.db.q) return undefined;
    const copy = copyName(db, range, local);
    const live = (db.placement[range] ?? []).filter((node) => this.cluster.connection(node));
    const ownership = this.#ownerships.get(copy) ?? this.#addOwnership(copy);
    const owner = live.find((node) => node === ownership.owner) ?? live[0];
    if (owner === undefined) return undefined;
    const round = { db, copy, intent, isFirst, live, owner, ownership, refusals: [] };
    if (owner !== live[0]) this.#handBack(round);
    return round;
  }

  #addOwnership(copy: string): OwnerHint {
    const ownership = { owner: undefined, confirmed: false, probeAfter: 0, changedAt: Number.NEGATIVE_INFINITY };
    this.#ownerships.set(copy, ownership);
    return ownership;
  }

  /** The next copy is not tried if the list of live copies has changed, or if this copy will soon be able to answer. */
  #endsRound(node: string, failure: Refusal | Unanswered): boolean {
    if (failure instanceof Unanswered) return !this.cluster.connection(node);
    return failure.reason === "outdated" || failure.reason === "settling";
  }

  /** Updates a node's record of the database, since the coordinator that changed it may have died before doing so. */
  #sendRecord(connection: Connection, db: DatabaseRecord): Promise<void> {
    // A request can overtake another coordinator's news of a creation. Empty copies then need no rebuilding.
    const isNew = db.version === 1 && Math.abs(this.env.date() - db.createdAt) < NEW_DATABASE_MS_MAX;
    const created = this.catalog.sharing && isNew ? [db.uuid] : [];
    return this.cluster.configure(connection, { databases: [db], created }).catch(() => undefined);
  }

  /** Asks the copies that precede the owner in the placement, in the background. The first that is ready is chosen. */
  #handBack({ db, copy, live, owner, ownership }: RoutedRound): void {
    if (this.env.now() < ownership.probeAfter) return;
    ownership.probeAfter = Number.POSITIVE_INFINITY;
    const earlier = live.slice(0, live.indexOf(owner));
    const params = { copy, route: routeAs("replica", { version: db.version, live }) };
    const probes = earlier.map((node) => this.cluster.connection(node)?.call("ready", params) ?? Promise.reject());
    void Promise.allSettled(probes).then((answers) => {
      const ready = earlier[answers.findIndex(({ status }) => status === "fulfilled")];
      if (ready) Object.assign(ownership, { owner: ready, confirmed: false });
      ownership.probeAfter = this.env.now() + PROBE_INTERVAL_MS;
    });
  }
}

/** Records what a refusal means for the rest of the round: whether the copy keeps the range, and may be forced. */
function recordRefusal(round: Round, { node, isForced }: Candidate, refusal: Refusal, confirmOwner: () => void): void {
  if (refusal.readerOnly && shouldOwn(round, node)) {
    round.decliningOwner = node;
    confirmOwner();
  }
  if (!isForced && refusal.reason !== "absent") round.refusals.push({ node, held: refusal.held });
}
