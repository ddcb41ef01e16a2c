// Injects the faults that leave a machine neither up nor down: slow disks, pauses, stale catalogs, wrong clocks and
// orderly stops. Here they are mixed with other faults, so they excuse failed requests and only safety is checked.
// trials.js gives each of them to a healthy cluster, where more is guaranteed.
import { sleep } from "@shardfeed/core";
import { checkBookkeeping } from "./bookkeeping.js";
import { hasCode, required } from "./errors.js";

/** @import { CatalogView } from "./catalog-view.js" */
/** @import { Choice, Context } from "./context.js" */
/** @import { NodeMachine } from "./machines.js" */
/** @import { Kind } from "./shape.js" */

export const PAUSE_MS = 5000;
export const SKEWS_MS = [60_000, -60_000, 86_400_000, -86_400_000];
/** For how long after its disk has healed a node may still stand aside, which is to refuse requests. */
const RETURN_MS = 30_000;

export class HalfAlive {
  #run;
  #world;
  /** For each fault in progress, the function that ends it. @type {Set<() => void>} */
  #healers = new Set();
  /** For each node that is being stopped, whether it is to start again at once. @type {Map<NodeMachine, boolean>} */
  #stops = new Map();
  /** The view that is being kept stale, if any. @type {CatalogView | undefined} */
  #stale;

  /** @param {Context} run */
  constructor(run) {
    this.#run = run;
    this.#world = run.world;
  }

  /** Whether one of these faults keeps the cluster from being calm. A stale view does so only once it is behind. */
  get isActive() {
    return this.#healers.size > Number(!!this.#stale) || this.isStopping || !!this.#stale?.isBehind;
  }

  get isStopping() {
    return this.#stops.size > 0;
  }

  /**
   * The faults that may happen next.
   * @returns {Choice[]}
   */
  choices() {
    const { shape, trials } = this.#run;
    /** @type {(kind: Kind, weight: number) => number} */
    const when = (kind, weight) => (shape.kinds.includes(kind) ? weight : 0);
    const { random, upNodes } = this.#world;
    const disksAreHealthy = upNodes.every(({ life }) => life.drive.syncMs === 0);
    return [
      [
        when("stall", +disksAreHealthy),
        () => this.#slowDisks([random.pick(upNodes)], [1000, 5000, Infinity, Infinity]),
      ],
      [when("slow", +disksAreHealthy), () => this.#slowDisks(upNodes, [300, 2000, 5000])],
      [when("stop", 4), () => this.#stop()],
      [when("pause", 1), () => this.#pause()],
      [when("stale", this.#stale ? 0 : 8), () => this.#goStale()],
      // A skew amid other faults would switch off the checks of the retention trial, so it waits until that is over.
      [when("skew", trials.isPlanned("retention") ? 0 : 3), () => this.#skew()],
    ];
  }

  healAll() {
    for (const heal of this.#healers) heal();
    for (const node of this.#stops.keys()) this.#stops.set(node, true);
  }

  /**
   * Returns the function that heals the disks.
   * @param {NodeMachine[]} nodes
   * @param {number} syncMs
   */
  slowSyncs(nodes, syncMs) {
    const drives = nodes.map(({ life }) => life.drive);
    for (const drive of drives) drive.syncMs = syncMs;
    for (const node of nodes) node.asideUntil = Infinity;
    return () => {
      for (const drive of drives) drive.heal();
      for (const node of nodes) node.asideUntil = this.#world.scheduler.now + RETURN_MS;
    };
  }

  /**
   * Calls `end` after `durationMs`, or earlier if all faults are healed.
   * @param {string} text
   * @param {number} durationMs
   * @param {() => void} end
   */
  #beginFault(text, durationMs, end) {
    const { faults } = this.#run;
    const heal = () => {
      if (!this.#healers.delete(heal)) return;
      end();
      faults.happened(`no longer: ${text}`);
    };
    faults.happened(text);
    this.#healers.add(heal);
    this.#world.scheduler.after(durationMs, heal);
  }

  /**
   * @param {NodeMachine[]} nodes
   * @param {number[]} syncsMs
   */
  #slowDisks(nodes, syncsMs) {
    const { random } = this.#world;
    if (!nodes[0]) return;
    const syncMs = random.pick(syncsMs);
    const text = `the syncs of ${nodes.map(({ name }) => name)} take ${syncMs} ms`;
    this.#run.count("bad disks");
    this.#beginFault(text, random.pick([1000, 2000, 6000, 25_000]), this.slowSyncs(nodes, syncMs));
  }

  #pause() {
    const { name, life } = this.#world.random.pick(this.#world.coordinators);
    life.freeze();
    this.#beginFault(`${name} is paused`, PAUSE_MS, () => life.thaw());
  }

  #goStale() {
    const { random, coordinators } = this.#world;
    const coordinator = random.pick(coordinators);
    const { name } = coordinator;
    const view = required(coordinator.view);
    this.#stale = view;
    view.stale = true;
    view.onCaughtUp = () => {
      this.#run.count("catalogs learned late");
      this.#run.faults.happened(`${name} learns of changes to the catalog`);
    };
    this.#beginFault(`${name} hears nothing from the catalog`, random.pick([500, 3000, 10_000]), () => {
      view.catchUp();
      view.stale = false;
      this.#stale = undefined;
    });
  }

  /** A skew outlasts restarts, so this also produces processes whose clock is wrong from their start. */
  #skew() {
    const { random, processes } = this.#world;
    const process = random.pick(processes);
    for (const each of processes) each.skewMs = 0;
    process.skewMs = random.pick(SKEWS_MS);
    this.#run.retention.clocksAreSound = false;
    this.#world.note(`the clock of ${process.name} is off by ${process.skewMs} ms, and the others are right`);
  }

  /** Gives a node work, and stops the node while that work is being written, swept or purged. */
  #stop() {
    const run = this.#run;
    const { random } = this.#world;
    const node = random.pick(this.#world.upNodes.filter((each) => each.life.server && !this.#stops.has(each)));
    if (!node) return;
    this.#stops.set(node, random.chance(0.7));
    run.faults.happened(`${node.name} is about to be stopped`);
    run.start(run.shape.kinds.includes("trim") && random.chance(0.4) ? run.writers.trim() : run.writers.edit());
    void this.#world.spawn(this.#stopAfter(node, random.next() * random.pick([10, 30, 250])));
  }

  /**
   * @param {NodeMachine} node
   * @param {number} delayMs
   */
  async #stopAfter(node, delayMs) {
    const world = this.#world;
    const { life } = node;
    const server = required(life.server);
    const stop = async () => {
      await sleep(life.env, delayMs);
      // A busy disk's longer commits leave room for background work to begin in the middle of the stop.
      life.drive.syncMs ||= world.random.pick([0, 20, 200]);
      await server.lifecycle.drain();
      await server.stop();
      return true;
    };
    const stopped = await life.call(stop()).catch((error) => (hasCode(error, "died") ? false : Promise.reject(error)));
    const restart = this.#stops.get(node);
    this.#stops.delete(node);
    if (!stopped || !life.alive) return;
    world.kill(node);
    this.#run.count("orderly stops");
    this.#run.faults.happened(`${node.name} has stopped${restart ? ", and starts again" : ""}`);
    checkBookkeeping(this.#run, node);
    if (restart) world.startNode(node);
  }
}
