// Every record that the run's database has had in the catalog, and the record that a client's request carries.
import { movesOf } from "@shardfeed/core";

/** @import { Service } from "@shardfeed/coordinator" */
/** @import { DatabaseRecord } from "@shardfeed/core" */
/** @import { Context } from "./context.js" */

/** The share of requests that looked the database up some time ago, as one with a long body does. */
const OLD_RECORD_ODDS = 0.25;

export class Records {
  #run;
  /** @type {{ db: DatabaseRecord, at: number }[]} */
  #history = [];
  /** By coordinator, the last record that it gave for each `q`. @type {WeakMap<Service, DatabaseRecord[]>} */
  #lookedUp = new WeakMap();

  /** @param {Context} run */
  constructor(run) {
    this.#run = run;
  }

  /** @param {DatabaseRecord} db */
  add(db) {
    this.#history.push({ db, at: this.#run.world.scheduler.now });
  }

  /**
   * The fewest copies that the database has had from `time` until now.
   * @param {number} time
   */
  leastNSince(time) {
    const ns = this.#since(time).map(({ n }) => n);
    return ns.length > 0 ? Math.min(...ns) : this.#run.shape.n;
  }

  /**
   * The most copies that any range has had. While `n` changes, some have more than the record's.
   * @param {number} time
   */
  mostNSince(time) {
    const counts = this.#since(time).flatMap(({ placement }) => placement.map(({ length }) => length));
    return Math.max(this.leastNSince(time), ...counts);
  }

  /** @param {number} time */
  hasMovedSince(time) {
    return this.#since(time).some((db) => db.move);
  }

  /** Whether some copy has been filled from its peers by a move. A split fills none in that way. */
  get hasAddedCopies() {
    return this.#history.some(({ db }) => movesOf(db).some(({ to }) => to !== undefined));
  }

  /**
   * Calls `use` with the record that a request to this coordinator would have: its latest, or an earlier one. Without
   * reshards all the records of a database serve alike.
   * @template T
   * @param {Service} service
   * @param {DatabaseRecord} db
   * @param {(known: DatabaseRecord) => Promise<T>} use
   */
  asKnownTo(service, db, use) {
    const { shape, world } = this.#run;
    if (!shape.kinds.includes("reshard")) return use(db);
    return service.databases.get(db.name).then((latest) => {
      if (latest.uuid !== db.uuid) return use(db);
      const earlier = this.#lookedUp.get(service)?.filter(({ uuid, q }) => uuid === db.uuid && q !== latest.q) ?? [];
      this.#lookedUp.set(service, [...earlier, latest]);
      return use(earlier.length > 0 && world.random.chance(OLD_RECORD_ODDS) ? world.random.pick(earlier) : latest);
    });
  }

  /** @param {number} time */
  #since(time) {
    const first = this.#history.findLastIndex(({ at }) => at <= time);
    return this.#history.slice(Math.max(0, first)).map(({ db }) => db);
  }
}
