import { majorityOf } from "@shardfeed/core";
import { HalfAlive } from "./half-alive.js";

/** Longer than it takes to notice a silent peer, reconnect and catch up. */
const CALM_AFTER_MS = 2600;

/** What goes wrong, and the book-keeping of whether the promise still applies. */
export class Faults {
  count = 0;
  /** More was lost than the promise covers. */
  disaster = false;
  /** How many times a disk has been wiped or restored. */
  disksLost = 0;
  /** The nodes that have lost data, or missed the database's creation, and are not known to be repaired. */
  unrepaired = new Set();
  #run;
  #world;
  #backups = new Map();
  #lastAt = Number.NEGATIVE_INFINITY;
  #networkIsFaulty = false;

  constructor(run) {
    this.#run = run;
    this.#world = run.world;
    this.halfAlive = new HalfAlive(run);
  }

  /** Whether, from well before `time` until now, a whole majority has been up on a sound network. */
  calmSince(time) {
    const quiet = !this.#networkIsFaulty && !this.halfAlive.isActive && this.#lastAt + CALM_AFTER_MS < time;
    if (!quiet) return false;
    const { nodes, upNodes } = this.#world;
    // A trial begins with no node aside, and holds the cluster to its promise whichever steps aside then.
    const serving = upNodes.filter(({ asideUntil }) => this.#run.trials.current || asideUntil <= time);
    // While a copy moves, the old majority and the new one may each be one short.
    const away = (nodes.size - serving.length) * (this.#run.shape.kinds.includes("move") ? 2 : 1);
    return !this.disaster && this.unrepaired.size === 0 && this.#run.shape.n - away >= majorityOf(this.#run.shape.n);
  }

  async untilCalm() {
    const { scheduler } = this.#world;
    while (scheduler.now <= this.#lastAt + CALM_AFTER_MS)
      await scheduler.sleep(this.#lastAt + CALM_AFTER_MS + 1 - scheduler.now);
  }

  /** How long some node whose disk was bad may still stand aside. */
  get asideMs() {
    const { nodes, scheduler } = this.#world;
    return Math.max(0, ...[...nodes.values()].map(({ asideUntil }) => asideUntil - scheduler.now));
  }

  /** `[weight, action]` pairs. */
  choices() {
    const { kinds } = this.#run.shape;
    const when = (kind, weight) => (kinds.includes(kind) ? weight : 0);
    const down = this.#world.nodes.size - this.#world.upNodes.length;
    return [
      [when("crash", 6), () => this.#crash()],
      [3 * down, () => this.#revive()],
      [when("crash", 1), () => this.#leaveOne()],
      [when("crash", down), () => this.#changeShifts()],
      [when("crash", 1), () => this.#restartCoordinator()],
      [when("network", 4), () => this.#partition()],
      [when("network", 2), () => this.#resetLinks()],
      [when("network", 1), () => this.#slowDown()],
      [when("network", 1), () => this.#freeze()],
      [when("cut", 1), () => this.#cut()],
      [this.#networkIsFaulty ? 5 : 0, () => this.#healNetwork()],
      [when("disk", 4), () => this.#backUp()],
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

  #leaveOne() {
    const survivor = this.#anyNode();
    this.happened(`all but ${survivor.name} crash`);
    for (const node of this.#world.nodes.values()) if (node !== survivor) this.#world.kill(node);
  }

  /** The nodes that come up have heard nothing of what was last written and read. */
  async #changeShifts() {
    const up = this.#world.upNodes;
    this.happened(`${up.map(({ name }) => name)} crash, and the others start`);
    for (const node of this.#world.nodes.values()) {
      if (up.includes(node)) this.#world.kill(node);
      else this.#world.startNode(node);
    }
    if (this.#world.random.chance(0.5)) await this.#run.lull();
  }

  #restartCoordinator() {
    const world = this.#world;
    const coordinator = world.random.pick(world.coordinators);
    // The nodes can stand in for the catalog only if they have all had it.
    const amnesia =
      world.coordinators.length === 1 &&
      !this.#run.shape.kinds.includes("disaster") &&
      this.unrepaired.size === 0 &&
      !this.#run.recreating &&
      world.random.chance(0.3);
    this.happened(`${coordinator.name} restarts${amnesia ? " without its catalog" : ""}`);
    world.kill(coordinator);
    if (amnesia) world.loseCatalog();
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

  #backUp() {
    const node = this.#anyNode();
    this.#world.note(`${node.name} is backed up`);
    this.#backups.set(node, new Map(node.disk));
  }

  /** Tells whether it did: outside a disaster it stays within the promise. */
  loseDisk(node, wipe) {
    const { n, kinds } = this.#run.shape;
    const tolerated = new Set([...this.unrepaired, node]).size <= Math.floor(n / 2);
    if (!tolerated && !kinds.includes("disaster")) return false;
    this.disaster ||= !tolerated;
    this.#restore(node, wipe ? undefined : this.#backups.get(node));
    return true;
  }

  #restoreAll() {
    this.disaster = true;
    for (const node of this.#world.nodes.values()) this.#restore(node, this.#backups.get(node));
  }

  #restore(node, backup) {
    this.happened(`${node.name} is ${backup ? "restored from its backup" : "wiped"}`);
    this.disksLost++;
    this.unrepaired.add(node);
    this.#world.kill(node);
    node.disk = new Map(backup);
    if (this.#world.random.chance(0.7)) this.#world.startNode(node);
  }
}
