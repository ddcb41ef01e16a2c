/** Creates, looks up, configures and drops databases. Each change is made in the catalog and then sent to the nodes. */
import type { Catalog, DatabaseListener } from "@shardfeed/catalog";
import {
  ApiError,
  checkDatabaseName,
  compareUtf8,
  type DatabaseRecord,
  type DatabaseSettings,
  DEFAULT_N,
  DEFAULT_Q,
  DEFAULT_SETTINGS,
  type Env,
  isHiddenDatabase,
  isServed,
  LIMITS,
  majorityOf,
  placeRanges,
} from "@shardfeed/core";
import type { DatabaseService, RecordCheck } from "../service.js";
import type { Cluster } from "./cluster.js";

const CONNECT_STEP_MS = 300;
const CONNECT_STEPS_MAX = 13;
/** If no node was connected at some point, the wait ends only after this many steps without a change. */
const RECONNECT_QUIET_STEPS = 4;
const HIDDEN_REVS_LIMIT = 10;

export function databaseNotFound(): ApiError {
  return new ApiError("not_found", "Database does not exist.");
}

export class Databases implements DatabaseService {
  constructor(
    private readonly catalog: Catalog,
    private readonly cluster: Cluster,
    private readonly env: Env,
  ) {}

  serverUuid(): Promise<string> {
    return this.cluster.untilAdopted();
  }

  ready(): boolean {
    const { live, members } = this.cluster;
    return this.catalog.serverUuid !== undefined && live.length >= majorityOf(members.length);
  }

  membership(): { members: string[]; live: string[]; gone: string[] } {
    const gone = this.catalog.membership.members.flatMap(({ name, state }) => (state === "gone" ? [name] : []));
    return { members: this.cluster.members.map(({ name }) => name), live: this.cluster.live, gone };
  }

  async names(): Promise<string[]> {
    await Promise.all([this.serverUuid(), this.catalog.refresh()]);
    return [...this.catalog.databases.values()]
      .filter(isServed)
      .map(({ name }) => name)
      .sort(compareUtf8);
  }

  async get(name: string): Promise<DatabaseRecord> {
    const database = await this.find(name);
    if (!database || !isServed(database)) throw databaseNotFound();
    return database;
  }

  /** Unlike `get`, this also finds a database that is hidden or being restored. */
  async find(name: string): Promise<DatabaseRecord | undefined> {
    const { databases, sharing } = this.catalog;
    // Only a catalog that has adopted the nodes' databases can say that a database does not exist.
    if (!databases.has(name)) await Promise.all([this.serverUuid(), this.catalog.refresh()]);
    else if (sharing) await sharing.catchUp();
    return databases.get(name);
  }

  async create(
    name: string,
    { q = DEFAULT_Q, n = DEFAULT_N }: { q?: number; n?: number },
    settings = DEFAULT_SETTINGS,
  ): Promise<DatabaseRecord> {
    checkDatabaseName(name);
    if (q > LIMITS.rangesMax) throw new ApiError("bad_request", `q may be at most ${LIMITS.rangesMax}.`);
    return this.#create(name, q, n, settings);
  }

  /** Creates a hidden database, unless it exists. Nobody reads the old revisions of its documents. */
  async ensureHidden(name: string, q: number): Promise<DatabaseRecord> {
    const { databases } = this.catalog;
    if (!databases.has(name)) {
      await this.#create(name, q, DEFAULT_N, { ...DEFAULT_SETTINGS, revsLimit: HIDDEN_REVS_LIMIT }).catch((error) => {
        if (!databases.has(name)) throw error;
      });
    }
    return databases.get(name) as DatabaseRecord;
  }

  async #create(name: string, q: number, n: number, settings: DatabaseSettings): Promise<DatabaseRecord> {
    await Promise.all([this.serverUuid(), this.catalog.refresh()]);
    const cluster = this.cluster;
    const exists = new ApiError("file_exists", "The database could not be created, the file already exists.");
    if (this.catalog.databases.get(name)?.settings.restoring) {
      throw new ApiError(
        "file_exists",
        "A restore under this name has not finished. Run it again, or delete the database.",
      );
    }
    if (this.catalog.databases.has(name)) throw exists;
    await this.#untilConnected();
    const members = cluster.members.filter(({ state }) => state === "active");
    const live = members.filter(({ name }) => cluster.connection(name));
    if (live.length === 0) throw new ApiError("service_unavailable", "No node is connected.");

    const copies = Math.min(n, members.length);
    const placement = placeRanges(live.length >= copies ? live : members, q, copies, this.catalog.databases.size);
    const database: DatabaseRecord = {
      name,
      uuid: this.env.randomHex(16),
      version: 1,
      createdAt: Math.floor(cluster.date()),
      q,
      n: copies,
      nodes: [...new Set(placement.flat())],
      placement,
      settings,
    };
    if (!(await this.catalog.update(name, (known) => (known ? undefined : database)))) throw exists;
    await cluster.broadcast({ databases: [database], created: [database.uuid] });
    return database;
  }

  /**
   * Waits while nodes are still connecting, as they are after this process starts or pauses. A node that misses the
   * creation would get no copies, or copies that need rebuilding. A node that stays down costs one step. The wait is
   * counted in steps rather than time, so that a pause in the middle does not use it up.
   */
  async #untilConnected(): Promise<void> {
    const cluster = this.cluster;
    let quietStepsMax = 1;
    for (let step = 0, quietSteps = 0; step < CONNECT_STEPS_MAX && quietSteps < quietStepsMax; step++) {
      const before = cluster.live.length;
      if (before === 0) quietStepsMax = RECONNECT_QUIET_STEPS;
      if (await cluster.changes.until(() => cluster.live.length === cluster.members.length, CONNECT_STEP_MS)) return;
      quietSteps = before > 0 && cluster.live.length === before ? quietSteps + 1 : 0;
    }
  }

  async drop(name: string): Promise<void> {
    const database = await this.find(name);
    if (!database || isHiddenDatabase(name)) throw databaseNotFound();
    await this.dropRecord(database);
  }

  /** Deletes the database with this record's uuid. */
  async dropRecord(database: DatabaseRecord, check?: RecordCheck): Promise<void> {
    if (!(await this.catalog.drop(database, check))) throw databaseNotFound();
    await Promise.all([
      this.cluster.broadcast({ dropped: [database.uuid] }),
      this.catalog.sharing?.untilVisibleToAll(),
    ]);
  }

  requireProtocol(protocol: number, feature: string): Promise<void> {
    return this.cluster.requireProtocol(protocol, feature);
  }

  onChange(listener: DatabaseListener): void {
    this.catalog.onDatabase(listener);
  }

  async configure(
    { name, uuid }: DatabaseRecord,
    settings: Partial<DatabaseSettings> | ((current: DatabaseRecord) => Partial<DatabaseSettings>),
    check?: RecordCheck,
  ): Promise<void> {
    await this.serverUuid();
    await this.catalog.update(name, (known) => {
      if (known?.uuid !== uuid) throw databaseNotFound();
      check?.(known);
      const changed = typeof settings === "function" ? settings(known) : settings;
      return { ...known, version: known.version + 1, settings: { ...known.settings, ...changed } };
    });
    const changed = await this.get(name);
    if (changed.uuid !== uuid) throw databaseNotFound();
    await Promise.all([this.cluster.broadcast({ databases: [changed] }), this.catalog.sharing?.untilVisibleToAll()]);
  }
}
