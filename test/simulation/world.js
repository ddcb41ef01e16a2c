import { createHash } from "node:crypto";
import { Catalog, LocalStore } from "@shardfeed/catalog";
import { Coordinator } from "@shardfeed/coordinator";
import { StorageNode } from "@shardfeed/node";
import { MemoryStore } from "./memory-store.js";
import { SimulatedNetwork } from "./network.js";
import { Random } from "./random.js";
import { Life, Scheduler } from "./scheduler.js";

const SECRET = "simulated";
/** The one error that the product may log: it reports a real loss. */
const EXPECTED_ERROR = /^durable writes are on no copy/;

/** A broken promise. `check` names it, so that failures can be counted by kind. */
export class Violation extends Error {
  constructor(check, detail = "") {
    super(`${check}${detail && `: ${detail}`}`);
    this.check = check;
  }
}

/** The real nodes and coordinators, on a simulated clock, network and disks. */
export class World {
  scheduler = new Scheduler();
  /** By name: `{ name, disk, life }`. */
  nodes = new Map();
  /** `{ name, life, service }`; `service` is unset while it starts. */
  coordinators = [];
  /** That of the coordinator that started last. */
  catalog;
  failure;
  /** Called with a node and the changes that have just reached its disk. */
  onWritten = () => {};
  #catalog = { entries: new Map(), listeners: new Set() };
  #history = createHash("sha256");
  #print;

  constructor(seed, print) {
    this.random = new Random(seed);
    this.network = new SimulatedNetwork(this.scheduler, this.random);
    this.#print = print;
    this.#catalog.store = new LocalStore(this.#catalog.entries, () => this.scheduler.sleep(1));
    this.#catalog.store.watch((key) => {
      for (const { life, listener } of this.#catalog.listeners) if (life.alive) listener(key);
    });
  }

  /** Equal for two runs only if the same things happened at the same times. */
  get fingerprint() {
    return `${this.#history.copy().digest("hex").slice(0, 16)}/${this.scheduler.events}`;
  }

  note(text) {
    const line = `${this.scheduler.now.toFixed(1).padStart(9)}  ${text}`;
    this.#history.update(line);
    this.#print?.(line);
  }

  /** Runs a task beside the others. If it throws, the run fails. */
  spawn(task) {
    return task.catch((error) => {
      this.failure ??= error;
    });
  }

  get upNodes() {
    return [...this.nodes.values()].filter(({ life }) => life?.alive);
  }

  startNode(node) {
    const { random } = this;
    const life = this.#begin(node);
    const pause = () => new Promise((resolve) => life.after(random.next() * (random.chance(0.02) ? 60 : 2), resolve));
    const store = new MemoryStore({ disk: node.disk, pause, written: (changes) => this.onWritten(node, changes) });
    // Small batches, so that copies are often caught half way.
    const tuning = {
      pullEntries: random.pick([1, 2, 5, 100]),
      lookUps: random.pick([0, 32]),
      missesMax: random.pick([1, 3, 100]),
      hashBytesMax: random.pick([0, 256, 2 ** 20]),
    };
    const onFailure = (error) => void this.spawn(Promise.reject(error));
    const { name } = node;
    void this.spawn(StorageNode.start({ name, store, address: name, tuning, onFailure, ...this.#wiring(life) }));
  }

  /** Coordinators share one catalog, but each has its own view of the nodes. */
  async startCoordinator(coordinator) {
    const life = this.#begin(coordinator);
    const { entries, store, listeners } = this.#catalog;
    coordinator.service = undefined;
    const catalog = await Catalog.open({
      entries,
      refresh: async () => {},
      swap: (swaps) => (life.alive ? store.swap(swaps) : new Promise(() => {})),
      watch: (listener) => listeners.add({ life, listener }),
    });
    if (life.alive) this.catalog = catalog;
    const members = [...this.nodes.keys()].map((name) => ({ name, address: name }));
    if (life.alive) coordinator.service = await Coordinator.start({ catalog, members, ...this.#wiring(life) });
  }

  loseCatalog() {
    this.#catalog.entries.clear();
  }

  kill({ life }) {
    if (!life?.alive) return;
    life.die();
    this.network.died(life);
  }

  #wiring(life) {
    return { network: this.network.seenBy(life), secret: SECRET, env: life.env };
  }

  #begin(process) {
    this.kill(process);
    process.life = new Life(process.name, this.scheduler, this.random, (name, level, message, fields) => {
      if (this.#print) this.#print(`${" ".repeat(11)}${name}: ${message} ${JSON.stringify(fields)}`);
      if (level === "error" && !EXPECTED_ERROR.test(message)) this.failure ??= fields.err ?? new Error(message);
    });
    return process.life;
  }
}
