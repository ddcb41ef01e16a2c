/** Begins reshards, calls them off and reports on them. Every coordinator has a runner for each that is under way. */
import type { DatabaseRecord, NodeSpace, Shape } from "@shardfeed/core";
import { beginReshard, cancelReshard, checkDiskSpace, RESHARD_PROTOCOL } from "@shardfeed/core";
import { databaseNotFound } from "../cluster/databases.js";
import type { MoveContext } from "../cluster/move-runner.js";
import type { Mover } from "../cluster/mover.js";
import { ReshardRunner } from "./reshard-runner.js";
import type { ReshardService, ReshardStatus } from "./reshard-service.js";

const SPACE_TIMEOUT_MS = 3000;

export class Resharder implements ReshardService {
  /** By the database's uuid. */
  readonly #runners = new Map<string, ReshardRunner>();
  #closed = false;

  constructor(
    private readonly context: MoveContext,
    private readonly mover: Pick<Mover, "moves" | "waitingFor">,
  ) {
    const { catalog } = context;
    catalog.onDatabase((before, after) => this.#follow(before, after));
    for (const database of catalog.databases.values()) this.#follow(undefined, database);
  }

  async begin(db: DatabaseRecord, shape: Partial<Shape>): Promise<void> {
    const { cluster, env } = this.context;
    // A request that is refused for any other reason must not shut out earlier releases.
    const target = beginReshard(await this.#latest(db), shape, this.#activeNodes().length)?.reshard;
    if (!target) return;
    checkDiskSpace(await this.#latest(db), target, await this.#measureSpace(db));
    await cluster.requireProtocol(RESHARD_PROTOCOL, "A reshard");
    if (await this.#change(db, (now) => beginReshard(now, shape, this.#activeNodes().length)))
      env.log.info({ database: db.name, q: target.q, n: target.n }, "resharding");
  }

  async cancel(db: DatabaseRecord): Promise<void> {
    await this.#latest(db);
    await this.#change(db, (now) => cancelReshard(now, this.#activeNodes().length));
    this.context.env.log.info({ database: db.name }, "calling a reshard off");
  }

  async status(db: DatabaseRecord): Promise<ReshardStatus> {
    await this.context.catalog.refresh();
    return this.#describe(this.#current(db, this.context.catalog.databases.get(db.name)));
  }

  list(): ReshardStatus[] {
    return [...this.#runners.values()].map(({ database }) => this.#describe(database));
  }

  close(): void {
    this.#closed = true;
    for (const runner of this.#runners.values()) runner.stop();
  }

  #follow(before: DatabaseRecord | undefined, after: DatabaseRecord | undefined): void {
    if (before && (before.uuid !== after?.uuid || !after.reshard)) {
      this.#runners.get(before.uuid)?.stop();
      this.#runners.delete(before.uuid);
    }
    if (!after?.reshard || this.#closed) return;
    const runner = this.#runners.get(after.uuid);
    if (runner) runner.update(after);
    else this.#runners.set(after.uuid, new ReshardRunner(this.context, this.mover, after));
  }

  #describe({ name, uuid, q, n }: DatabaseRecord): ReshardStatus {
    return { database: name, q, n, work: this.#runners.get(uuid)?.describe() };
  }

  /** A node that is away is not asked. Once it is back, it stops filling children before its disk is full. */
  async #measureSpace({ uuid }: DatabaseRecord): Promise<NodeSpace[]> {
    const { cluster } = this.context;
    const asked = this.#activeNodes().map(async (node): Promise<NodeSpace[]> => {
      const connection = cluster.connection(node);
      if (!connection || connection.remote.protocol < RESHARD_PROTOCOL) return [];
      const space = await connection.call("space", { uuid }, SPACE_TIMEOUT_MS).catch(() => undefined);
      return space ? [{ node, ...space }] : [];
    });
    return (await Promise.all(asked)).flat();
  }

  #activeNodes(): string[] {
    return this.context.catalog.membership.members.flatMap(({ name, state }) => (state === "active" ? [name] : []));
  }

  /** Until it has adopted what the nodes hold, the catalog may have a record that is much older than theirs. */
  async #latest(db: DatabaseRecord): Promise<DatabaseRecord> {
    const { catalog, cluster } = this.context;
    await Promise.all([cluster.untilAdopted(), catalog.refresh()]);
    return this.#current(db, catalog.databases.get(db.name));
  }

  #current({ uuid }: DatabaseRecord, found: DatabaseRecord | undefined): DatabaseRecord {
    if (found?.uuid !== uuid) throw databaseNotFound();
    return found;
  }

  /** The runner tells the nodes, so nothing here waits for one. */
  #change(db: DatabaseRecord, change: (now: DatabaseRecord) => DatabaseRecord | undefined): Promise<boolean> {
    return this.context.catalog.update(db.name, (now) => change(this.#current(db, now)));
  }
}
