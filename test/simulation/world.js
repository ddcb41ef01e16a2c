import { createHash } from "node:crypto";
import { Catalog } from "@shardfeed/catalog";
import { Coordinator } from "@shardfeed/coordinator";
import { StorageNode } from "@shardfeed/node";
import { CatalogView, SharedCatalog } from "./catalog-view.js";
import { Drive } from "./drive.js";
import { MemoryStore } from "./memory-store.js";
import { SimulatedNetwork } from "./network.js";
import { Random } from "./random.js";
import { Life, Scheduler } from "./scheduler.js";

const SECRET = "simulated";
/** The one error that the product may log: it reports a real loss. */
const EXPECTED_ERROR = /^durable writes are on no copy/;

/** A node cannot confirm an order that its disk does not take. */
const BAD_DISK_ERROR = /^could not configure a node/;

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
  /** By name: `{ name, disk, life, skewMs, asideUntil }`. Its `life` has its `drive`, and once started its `server`. */
  nodes = new Map();
  /** `{ name, life, service, view, skewMs }`; `service` is unset while it starts. */
  coordinators = [];
  /** The catalog as it truly is. */
  catalog;
  /** What ended the run. */
  failure;
  /** By check, the first of the violations that the run outlived. */
  violations = new Map();
  /** Called with a node and the changes that have just reached its disk. */
  onWritten = () => {};
  #catalog = new SharedCatalog(this.scheduler);
  #trueView;
  #history = createHash("sha256");
  #print;

  constructor(seed, print) {
    this.random = new Random(seed);
    this.network = new SimulatedNetwork(this.scheduler, this.random);
    this.#print = print;
  }

  /** Equal for two printed runs only if the same things happened at the same times. */
  get fingerprint() {
    return `${this.#history.copy().digest("hex").slice(0, 16)}/${this.scheduler.events}`;
  }

  note(text) {
    if (!this.#print) return;
    const line = `${this.scheduler.now.toFixed(1).padStart(9)}  ${text}`;
    this.#history.update(line);
    this.#print(line);
  }

  /** Fails the run but lets it go on, so that one broken promise does not hide the next. */
  report(violation) {
    this.note(`VIOLATION ${violation.message}`);
    if (!this.violations.has(violation.check)) this.violations.set(violation.check, violation);
  }

  get processes() {
    return [...this.nodes.values(), ...this.coordinators];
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
    life.drive = new Drive(life, random);
    const store = new MemoryStore({
      disk: node.disk,
      pause: () => life.drive.pause(),
      sync: () => life.drive.sync(),
      written: (changes) => this.onWritten(node, changes),
    });
    // Small batches, so that copies are often caught half way.
    const tuning = {
      pullEntries: random.pick([1, 2, 5, 100]),
      lookUps: random.pick([0, 32]),
      missesMax: random.pick([1, 3, 100]),
      hashBytesMax: random.pick([0, 256, 2 ** 20]),
    };
    const onFailure = (error) => void this.spawn(Promise.reject(error));
    const { name } = node;
    const starting = StorageNode.start({ name, store, address: name, tuning, onFailure, ...this.#wiring(life) });
    void this.spawn(starting.then((server) => Object.assign(life, { server })));
  }

  /** Coordinators share one catalog, but each has its own view of the nodes. */
  async startCoordinator(coordinator) {
    const life = this.#begin(coordinator);
    coordinator.service = undefined;
    coordinator.view = new CatalogView(this.#catalog);
    const catalog = await Catalog.open(coordinator.view);
    if (!life.alive) return;
    void this.#trueView?.close();
    this.#trueView = new CatalogView(this.#catalog);
    this.catalog = await Catalog.open(this.#trueView);
    const members = [...this.nodes.keys()].map((name) => ({ name, address: name }));
    if (life.alive) coordinator.service = await Coordinator.start({ catalog, members, ...this.#wiring(life) });
  }

  loseCatalog() {
    this.#catalog.entries.clear();
  }

  kill({ life, view }) {
    if (!life?.alive) return;
    life.die();
    void view?.close();
    this.network.died(life);
  }

  #wiring(life) {
    return { network: this.network.seenBy(life), secret: SECRET, env: life.env };
  }

  #begin(process) {
    this.kill(process);
    process.life = new Life(process, this.scheduler, this.random, (name, level, message, fields) => {
      if (this.#print) this.#print(`${" ".repeat(11)}${name}: ${message} ${JSON.stringify(fields)}`);
      if (level !== "error" || EXPECTED_ERROR.test(message)) return;
      if (BAD_DISK_ERROR.test(message) && this.nodes.get(fields.node)?.asideUntil > this.scheduler.now) return;
      this.failure ??= fields.err ?? new Error(message);
    });
    return process.life;
  }
}
