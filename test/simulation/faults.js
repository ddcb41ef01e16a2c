// Injects crashes, network faults and lost disks, and keeps track of which guarantees still apply after them.
import { everyQ, majorityOf } from "@shardfeed/core";
import { NODE_KEYS } from "../../packages/node/dist/storage/keys.js";
import { HalfAlive } from "./half-alive.js";

/** @import { Choice, Context } from "./context.js" */
/** @import { NodeMachine } from "./machines.js" */
/** @import { Kind } from "./shape.js" */

/** Longer than it takes to notice a silent peer, reconnect and catch up. */
const CALM_AFTER_MS = 2600;

export class Faults {
  /** How many faults there have been, counting the end of a fault as another. */
  count = 0;
  /** Whether more has been lost than the guarantees cover. */
  disaster = false;
  /** How many times a disk has been wiped or restored. */
  disksLost = 0;
  /**
   * The nodes that have lost data, or missed the database's creation, and are not known to be repaired.
   * @type {Set<NodeMachine>}
   */
  unrepaired = new Set();
  #run;
  #world;
  /** @type {Map<NodeMachine, NodeMachine["disk"]>} */
  #backups = new Map();
  #lastAt = Number.NEGATIVE_INFINITY;
  #networkIsFaulty = false;

  /** @param {Context} run */
  constructor(run) {
    this.#run = run;
    this.#world = run.world;
    this.halfAlive = new HalfAlive(run);
  }

  /**
   * Whether a majority has been up, with its data and on a sound network, from well before `time` until now. The
   * cluster is then _calm_, and nothing excuses a failed request or a stale answer.
   * @param {number} time
   */
  calmSince(time) {
    const quiet = !this.#networkIsFaulty && !this.halfAlive.isActive && this.#lastAt + CALM_AFTER_MS < time;
    if (!quiet) return false;
    const { nodes, upNodes } = this.#world;
    // A trial begins with every node serving, and the guarantees must hold whichever node stands aside during it.
    const serving = upNodes.filter(({ asideUntil }) => this.#run.trials.current || asideUntil <= time);
    const { shape, records } = this.#run;
    // While a copy moves, a node that is away may be missing from both the old majority and the new one.
    const mayMove = shape.kinds.includes("move") || records.hasMovedSince(time);
    const away = (nodes.size - serving.length) * (mayMove ? 2 : 1);
    const n = records.leastNSince(time);
    return !this.disaster && this.unrepaired.size === 0 && n - away >= majorityOf(n);
  }

  async untilCalm() {
    const { scheduler } = this.#world;
    while (scheduler.now <= this.#lastAt + CALM_AFTER_MS)
      await scheduler.sleep(this.#lastAt + CALM_AFTER_MS + 1 - scheduler.now);
  }

  /** For how much longer some node may refuse requests because its disk was slow. */
  get asideMs() {
    const { nodes, scheduler } = this.#world;
    return Math.max(0, ...[...nodes.values()].map(({ asideUntil }) => asideUntil - scheduler.now));
  }

  /**
   * The faults, and the ends of faults, that may happen next.
   * @returns {Choice[]}
   */
  choices() {
    const { kinds } = this.#run.shape;
    /** @type {(kind: Kind, weight: number) => number} */
    const when = (kind, weight) => (kinds.includes(kind) ? weight : 0);
    const down = this.#world.nodes.size - this.#world.upNodes.length;
    return [
      [when("crash", 6), () => this.#crash()],
      [3 * down, () => this.#revive()],
      [when("crash", 1), () => this.#crashAllButOne()],
      [when("crash", down), () => this.#swapUpAndDown()],
      [when("crash", 1), () => this.#restartCoordinator()],
      [when("network", 4), () => this.#partition()],
      [when("network", 2), () => this.#resetLinks()],
      [when("network", 1), () => this.#slowDown()],
      [when("network", 1), () => this.#freeze()],
      [when("cut", 1), () => this.#cut()],
      [this.#networkIsFaulty ? 5 : 0, () => this.#healNetwork()],
      [when("disk", 4), () => this.backUp()],
      [when("disk", 4), () => this.loseDisk(this.#anyNode(), this.#world.random.chance(0.4))],
      [when("disaster", 1.5), () => this.#restoreAll()],
      ...this.halfAlive.choices(),
    ];
  }

  healAll() {
    this.halfAlive.healAll();
    if (this.#networkIsFaulty) this.#healNetwork();
    while (this.#world.upNodes.length < this.#world.nodes.size) this.#revive();
  }

  /**
   * Records a fault, which ends the calm.
   * @param {string} text
   */
  happened(text) {
    this.count++;
    this.#lastAt = this.#world.scheduler.now;
    this.#world.note(`FAULT ${text}`);
  }

  #anyNode() {
    return this.#world.random.pick([...this.#world.nodes.values()]);
  }

  #crash() {
    const node = this.#anyNode();
    this.happened(`${node.name} crashes`);
    this.#world.kill(node);
    if (this.#world.random.chance(0.2)) this.#world.startNode(node);
  }

  #revive() {
    const node = this.#world.random.pick([...this.#world.nodes.values()].filter(({ life }) => !life.alive));
    this.happened(`${node.name} starts`);
    this.#world.startNode(node);
  }

  #crashAllButOne() {
    const survivor = this.#anyNode();
    this.happened(`all but ${survivor.name} crash`);
    for (const node of this.#world.nodes.values()) if (node !== survivor) this.#world.kill(node);
  }

  /** The nodes that come up know nothing of the latest writes and reads. */
  async #swapUpAndDown() {
    const up = this.#world.upNodes;
    this.happened(`${up.map(({ name }) => name)} crash, and the others start`);
    for (const node of this.#world.nodes.values()) {
      if (up.includes(node)) this.#world.kill(node);
      else this.#world.startNode(node);
    }
    if (this.#world.random.chance(0.5)) await this.#run.quietSpell();
  }

  #restartCoordinator() {
    const world = this.#world;
    const coordinator = world.random.pick(world.coordinators);
    // A lost catalog can be rebuilt from the nodes only if all of them have its latest state.
    const losesCatalog =
      world.coordinators.length === 1 &&
      !this.#run.shape.kinds.includes("disaster") &&
      this.unrepaired.size === 0 &&
      !this.#run.recreating &&
      world.random.chance(0.3);
    this.happened(`${coordinator.name} restarts${losesCatalog ? " without its catalog" : ""}`);
    world.kill(coordinator);
    if (losesCatalog) world.loseCatalog();
    void world.spawn(world.startCoordinator(coordinator));
  }

  #partition() {
    const { random, network } = this.#world;
    const names = this.#world.processes.map(({ name }) => name);
    const side = names.filter(() => random.chance(0.4));
    const others = names.filter((name) => !side.includes(name) && random.chance(0.9));
    const oneWay = random.chance(0.3);
    this.#networkIsFaulty = true;
    this.happened(`partition ${side} ${oneWay ? ">" : "|"} ${others}`);
    for (const a of side) {
      for (const b of others) {
        network.block(a, b);
        if (!oneWay) network.block(b, a);
      }
    }
  }

  #cut() {
    const { random, network, coordinators } = this.#world;
    const [coordinator, node] = [random.pick(coordinators).name, this.#anyNode().name];
    this.#networkIsFaulty = true;
    this.happened(`${coordinator} is cut off from ${node}`);
    network.cut(coordinator, node);
  }

  #resetLinks() {
    const { random, network } = this.#world;
    const [a, b] = [this.#anyNode().name, random.pick([undefined, ...this.#world.processes])?.name];
    this.happened(`${a} loses its connection to ${b ?? "everyone"}`);
    network.reset((from, to) => from === a && (b === undefined || to === b));
  }

  #slowDown() {
    this.#networkIsFaulty = true;
    this.#world.network.slowness = this.#world.random.pick([0.05, 0.3]);
    this.happened("the network is slow");
  }

  #freeze() {
    const node = this.#anyNode();
    this.#networkIsFaulty = true;
    this.happened(`${node.name} freezes`);
    node.life.freeze();
  }

  #healNetwork() {
    this.#networkIsFaulty = false;
    this.happened("the network heals");
    this.#world.network.heal();
    for (const { life } of this.#world.nodes.values()) life.thaw();
  }

  backUp() {
    const node = this.#anyNode();
    this.#world.note(`${node.name} is backed up`);
    this.#backups.set(node, new Map(node.disk));
  }

  /**
   * Wipes the disk or restores its backup, and returns whether it did. Unless the seed has disasters, it declines to
   * lose more disks than the guarantees cover.
   * @param {NodeMachine} node
   * @param {boolean} wipe
   */
  loseDisk(node, wipe) {
    const { kinds } = this.#run.shape;
    // A reshard gives the run's database another `n` than the consumers' and the restored ones have.
    const n = Math.min(this.#run.db.n, ...[...this.#world.catalog.databases.values()].map((db) => db.n));
    const tolerated = new Set([...this.unrepaired, node]).size <= Math.floor(n / 2);
    if (!tolerated && !kinds.includes("disaster")) return false;
    this.disaster ||= !tolerated;
    this.#restore(node, wipe ? undefined : this.#backups.get(node));
    return true;
  }

  /** @param {NodeMachine} node */
  #countSplitsUndone({ disk }) {
    const { db } = this.#run;
    const text = disk.get(NODE_KEYS.database + db.uuid);
    const undone = text ? everyQ(db).length - everyQ(JSON.parse(text)).length : 0;
    if (undone > 0) this.#run.count(`disks restored from before ${undone > 1 ? "several splits" : "a split"}`);
  }

  #restoreAll() {
    this.disaster = true;
    for (const node of this.#world.nodes.values()) this.#restore(node, this.#backups.get(node));
  }

  /**
   * @param {NodeMachine} node
   * @param {NodeMachine["disk"] | undefined} backup
   */
  #restore(node, backup) {
    this.happened(`${node.name} is ${backup ? "restored from its backup" : "wiped"}`);
    this.disksLost++;
    this.unrepaired.add(node);
    this.#world.kill(node);
    node.disk = new Map(backup);
    this.#countSplitsUndone(node);
    if (this.#world.random.chance(0.7)) this.#world.startNode(node);
  }
}
