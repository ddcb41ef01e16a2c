// An operator who changes the membership: drains and removes nodes, replaces dead ones, brings them back, and
// rebalances.
import { countCopies } from "@shardfeed/core";
import { hasCode, Violation } from "./errors.js";

/** @import { Service } from "@shardfeed/coordinator" */
/** @import { MemberRecord } from "@shardfeed/core" */
/** @import { Context } from "./context.js" */

const VERBS = /** @type {const} */ (["add", "add", "draining", "leaving", "gone", "rebalance"]);

export class Operator {
  #run;

  /** @param {Context} run */
  constructor(run) {
    this.#run = run;
  }

  async act() {
    const { world, faults, shape } = this.#run;
    const node = world.random.pick([...world.nodes.values()]);
    const { name } = node;
    const verb = world.random.pick(VERBS);
    // Giving a node up for good loses its disk, so it must stay within the losses that the guarantees cover.
    if (verb === "gone" && !(shape.kinds.includes("disk") && !node.life.alive && faults.loseDisk(node, true))) return;
    /** @param {Service} service */
    const ask = ({ members }) => {
      if (verb === "add") return members.add({ name, address: name });
      if (verb === "gone") return members.replace(name, { acceptLoss: true });
      return verb === "rebalance" ? members.rebalance() : members.retire(name, verb);
    };
    faults.happened(`the operator asks: ${verb} ${name}`);
    /** @param {unknown} error */
    const ignoreRefusal = (error) =>
      hasCode(error, "conflict") ? world.note(`  ${error.message}`) : Promise.reject(error);
    await this.#run.request(verb, (service) => ask(service).catch(ignoreRefusal), { mayFail: true });
  }

  /**
   * A database's `n` and a node's retirement are checked against each other, but are two swaps in the catalog. If both
   * pass at once, the cluster waits for another node, and the operator adds one.
   */
  async supplyNode() {
    const { world } = this.#run;
    const { members } = world.catalog.membership;
    const spare = members.find(({ state }) => state !== "active" && state !== "gone");
    if (!spare || !this.#run.shape.qMax) return;
    const active = members.filter(({ state }) => state === "active").length;
    if ([...world.catalog.databases.values()].every((db) => (db.reshard ?? db).n <= active)) return;
    this.#run.count("nodes added for a waiting change of n");
    const node = { name: spare.name, address: spare.name };
    /** @param {unknown} error */
    const ignoreRefusal = (error) => hasCode(error, "conflict") || Promise.reject(error);
    await this.#run.request("add", (service) => service.members.add(node).catch(ignoreRefusal), { mayFail: true });
  }

  /** Whether no move or reshard is under way or still to come. */
  get isDone() {
    const { membership, databases } = this.#run.world.catalog;
    const copies = countCopies(databases.values());
    /** @param {MemberRecord} member */
    const isAtRest = ({ name, state }) =>
      state === "active" || state === "removed" || (state === "draining" && !copies.has(name));
    return (
      !membership.rebalancing &&
      membership.members.every(isAtRest) &&
      ![...databases.values()].some(({ move, reshard }) => move || reshard)
    );
  }

  /** Checks that each range is on `n` different, active nodes. */
  check() {
    const { db, world } = this.#run;
    const active = world.catalog.membership.members.filter(({ state }) => state === "active").map(({ name }) => name);
    for (const nodes of db.placement) {
      if (new Set(nodes).size !== db.n || !nodes.every((node) => active.includes(node)))
        throw new Violation("a placement is wrong", `${nodes}`);
    }
  }
}
