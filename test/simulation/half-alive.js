// Machines that are neither up nor down, amid the other faults. Here they excuse failed requests, and only safety is
// checked. `Trials` puts each of them to a healthy cluster, where more is promised.
import { checkBookkeeping } from "./bookkeeping.js";

export const PAUSE_MS = 5000;
export const SKEWS_MS = [60_000, -60_000, 86_400_000, -86_400_000];
/** How long after its disk has healed a node may still stand aside. */
const RETURN_MS = 30_000;

export class HalfAlive {
  #run;
  #world;
  /** For each fault under way, the function that ends it. */
  #cures = new Set();
  /** By node, for each orderly stop under way: whether the node is to start again at once. */
  #stops = new Map();
  #stale;

  constructor(run) {
    this.#run = run;
    this.#world = run.world;
  }

  /** Whether some process is at present not what a calm cluster needs. */
  get isActive() {
    return this.#cures.size > Number(!!this.#stale) || this.isStopping || !!this.#stale?.isBehind;
  }

  get isStopping() {
    return this.#stops.size > 0;
  }

  /** `[weight, action]` pairs. */
  choices() {
    const { shape, trials } = this.#run;
    const when = (kind, weight) => (shape.kinds.includes(kind) ? weight : 0);
    const { random, upNodes } = this.#world;
    const disksAreWell = upNodes.every(({ life }) => life.drive.syncMs === 0);
    return [
      [when("stall", +disksAreWell), () => this.#slowDisks([random.pick(upNodes)], [1000, 5000, Infinity, Infinity])],
      [when("slow", +disksAreWell), () => this.#slowDisks(upNodes, [300, 2000, 5000])],
      [when("stop", 4), () => this.#stop()],
      [when("pause", 1), () => this.#pause()],
      [when("stale", this.#stale ? 0 : 8), () => this.#goStale()],
      // These void what the trial of retention checks, so they wait for it.
      [when("skew", trials.isToCome("retention") ? 0 : 3), () => this.#skew()],
    ];
  }

  healAll() {
    for (const cure of this.#cures) cure();
    for (const node of this.#stops.keys()) this.#stops.set(node, true);
  }

  /** Returns the function that heals them. */
  spoilDisks(nodes, syncMs) {
    const drives = nodes.map(({ life }) => life.drive);
    for (const drive of drives) drive.syncMs = syncMs;
    for (const node of nodes) node.asideUntil = Infinity;
    return () => {
      for (const drive of drives) drive.heal();
      for (const node of nodes) node.asideUntil = this.#world.scheduler.now + RETURN_MS;
    };
  }

  /** The fault ends after `durationMs`, or when all is healed. */
  #lasting(text, durationMs, end) {
    const { faults } = this.#run;
    const cure = () => {
      if (!this.#cures.delete(cure)) return;
      end();
      faults.happened(`no longer: ${text}`);
    };
    faults.happened(text);
    this.#cures.add(cure);
    this.#world.scheduler.after(durationMs, cure);
  }

  #slowDisks(nodes, syncsMs) {
    const { random } = this.#world;
    if (!nodes[0]) return;
    const syncMs = random.pick(syncsMs);
    const text = `the syncs of ${nodes.map(({ name }) => name)} take ${syncMs} ms`;
    this.#run.count("bad disks");
    this.#lasting(text, random.pick([1000, 2000, 6000, 25_000]), this.spoilDisks(nodes, syncMs));
  }

  #pause() {
    const { name, life } = this.#world.random.pick(this.#world.coordinators);
    life.freeze();
    this.#lasting(`${name} is paused`, PAUSE_MS, () => life.thaw());
  }

  #goStale() {
    const { random, coordinators } = this.#world;
    const { name, view } = random.pick(coordinators);
    this.#stale = view;
    view.stale = true;
    view.onCaughtUp = () => {
      this.#run.count("catalogs learned late");
      this.#run.faults.happened(`${name} learns of changes to the catalog`);
    };
    this.#lasting(`${name} hears nothing from the catalog`, random.pick([500, 3000, 10_000]), () => {
      view.catchUp();
      view.stale = false;
      this.#stale = undefined;
    });
  }

  /** A skew outlasts restarts, so a process may also have it from its start. */
  #skew() {
    const { random, processes } = this.#world;
    const process = random.pick(processes);
    for (const each of processes) each.skewMs = 0;
    process.skewMs = random.pick(SKEWS_MS);
    this.#run.retention.clocksAreSound = false;
    this.#world.note(`the clock of ${process.name} is off by ${process.skewMs} ms, and the others are right`);
  }

  /** Gives the node work, and stops it while that is being written, swept or purged. */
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

  async #stopAfter(node, delayMs) {
    const world = this.#world;
    const { life } = node;
    const stop = async () => {
      await new Promise((resolve) => life.after(delayMs, resolve));
      // A busy disk's longer commits leave room for background work to begin in the middle of the stop.
      life.drive.syncMs ||= world.random.pick([0, 20, 200]);
      await life.server.lifecycle.drain();
      await life.server.stop();
      return true;
    };
    const stopped = await life.call(stop()).catch((error) => (error.code === "died" ? false : Promise.reject(error)));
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
