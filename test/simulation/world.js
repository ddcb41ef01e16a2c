// The real nodes and coordinators, running on a simulated clock, network and disks.
import { createHash } from "node:crypto";
import { crc32 } from "node:zlib";
import { Catalog } from "@shardfeed/catalog";
import { Coordinator } from "@shardfeed/coordinator";
import { StorageNode } from "@shardfeed/node";
import { CatalogView, SHARING, SharedCatalog } from "./catalog-view.js";
import { required } from "./errors.js";
import { CoordinatorMachine, Life, NodeLife, NodeMachine } from "./machines.js";
import { MemoryStore } from "./memory-store.js";
import { SimulatedNetwork } from "./network.js";
import { Random } from "./random.js";
import { Scheduler } from "./scheduler.js";

/** @import { Swap } from "@shardfeed/catalog" */
/** @import { DatabaseRecord, Logger } from "@shardfeed/core" */
/** @import { Changes } from "../../packages/node/dist/storage/store.js" */
/** @import { Violation } from "./errors.js" */

const SECRET = "simulated";
/** The product may log this error, because it reports a loss that the faults have really caused. */
const EXPECTED_ERROR = /^durable writes are on no copy/;

/** The product may log this error about a node with a slow disk, which cannot store a configuration in time. */
const BAD_DISK_ERROR = /^could not configure a node/;

export class World {
  scheduler = new Scheduler();
  /** By name. @type {Map<string, NodeMachine>} */
  nodes = new Map();
  /** @type {CoordinatorMachine[]} */
  coordinators = [];
  /** The error that ended the run early. @type {Error | undefined} */
  failure;
  /** For each check, its first violation that did not end the run. @type {Map<string, Violation>} */
  violations = new Map();
  /**
   * Called with the changes that have just reached a node's disk.
   * @type {(node: NodeMachine, changes: Changes) => void}
   */
  onWritten = () => {};
  /**
   * Called with each record of a database that enters the catalog.
   * @type {(db: DatabaseRecord) => void}
   */
  onRecord = () => {};
  /**
   * Called before each swap in the catalog, which then waits for any promise that this returns.
   * @type {(swaps: readonly Swap[]) => Promise<void> | undefined}
   */
  beforeSwap = () => undefined;
  #catalog = new SharedCatalog(this.scheduler, (swaps) => this.beforeSwap(swaps));
  /** @type {CatalogView | undefined} */
  #trueView;
  /** @type {Catalog | undefined} */
  #trueCatalog;
  #isSharing = false;
  #checksum = 0;
  #history = createHash("sha256");
  #print;

  /**
   * @param {number} seed
   * @param {(line: string) => void} [print]
   */
  constructor(seed, print) {
    this.seed = seed;
    this.random = new Random(seed);
    this.network = new SimulatedNetwork(this.scheduler, this.random);
    this.network.onSent = (frame) => this.#record(frame);
    this.#print = print;
  }

  /** The catalog as it truly is, whatever the coordinators have learned of it. */
  get catalog() {
    return required(this.#trueCatalog);
  }

  /** Covers every note and its time, every log message, and every byte that was sent or written to a disk. */
  get checksum() {
    return crc32(`${this.scheduler.events}`, this.#checksum);
  }

  /** @param {string | Uint8Array} data */
  #record(data) {
    this.#checksum = crc32(data, this.#checksum);
  }

  /** A hash of the notes that have been printed, if any, followed by the number of events. */
  get fingerprint() {
    return `${this.#history.copy().digest("hex").slice(0, 16)}/${this.scheduler.events}`;
  }

  /**
   * Adds a line to the run's history.
   * @param {string} text
   */
  note(text) {
    this.#record(`${this.scheduler.now} ${text}`);
    if (!this.#print) return;
    const line = `${this.scheduler.now.toFixed(1).padStart(9)}  ${text}`;
    this.#history.update(line);
    this.#print(line);
  }

  /**
   * Fails the run but lets it go on, so that one violation does not hide the next.
   * @param {Violation} violation
   */
  report(violation) {
    this.note(`VIOLATION ${violation.message}`);
    if (!this.violations.has(violation.check)) this.violations.set(violation.check, violation);
  }

  get processes() {
    return [...this.nodes.values(), ...this.coordinators];
  }

  /**
   * Runs a task beside the others. If it throws, the run fails.
   * @param {Promise<unknown>} task
   */
  spawn(task) {
    return task.catch((error) => {
      this.failure ??= error;
    });
  }

  get upNodes() {
    return [...this.nodes.values()].filter(({ life }) => life.alive);
  }

  /** @param {string} name */
  node(name) {
    return required(this.nodes.get(name));
  }

  /**
   * Adds the machines and starts their processes.
   * @param {{ nodes: number, coordinators: number, kinds: string[] }} shape
   */
  start({ nodes, coordinators, kinds }) {
    // A coordinator follows the progress that another makes for a consumer only if it knows that there are others.
    this.#isSharing = coordinators > 1 && kinds.includes("consumers");
    for (let i = 1; i <= nodes; i++) this.nodes.set(`n${i}`, new NodeMachine(`n${i}`, this));
    for (let i = 1; i <= coordinators; i++) this.coordinators.push(new CoordinatorMachine(`c${i}`, this));
    for (const node of this.nodes.values()) this.startNode(node);
    return Promise.all(this.coordinators.map((coordinator) => this.startCoordinator(coordinator)));
  }

  /**
   * Kills the node first if it is running.
   * @param {NodeMachine} node
   */
  startNode(node) {
    const { random } = this;
    this.kill(node);
    const life = new NodeLife(node, this);
    node.life = life;
    const store = new MemoryStore({
      disk: node.disk,
      pause: () => life.drive.pause(),
      sync: () => life.drive.sync(),
      written: (changes) => {
        for (const [key, value] of changes) this.#record(typeof value === "object" ? value : key + value);
        this.onWritten(node, changes);
      },
    });
    // Batches are often tiny, so that faults catch copies half way through their work.
    const tuning = {
      pullEntries: random.pick([1, 2, 5, 100]),
      lookUps: random.pick([0, 32]),
      missesMax: random.pick([1, 3, 100]),
      hashBytesMax: random.pick([0, 256, 2 ** 20]),
    };
    /** @param {Error} error */
    const onFailure = (error) => void this.spawn(Promise.reject(error));
    const { name } = node;
    const starting = StorageNode.start({ name, store, address: name, tuning, onFailure, ...this.#dependencies(life) });
    void this.spawn(starting.then((server) => Object.assign(life, { server })));
  }

  /**
   * Kills the coordinator first if it is running.
   * @param {CoordinatorMachine} coordinator
   */
  async startCoordinator(coordinator) {
    this.kill(coordinator);
    const life = new Life(coordinator, this);
    coordinator.life = life;
    coordinator.service = undefined;
    coordinator.view = new CatalogView(this.#catalog, this.#isSharing ? SHARING : undefined);
    const catalog = await Catalog.open(coordinator.view);
    if (!life.alive) return;
    void this.#trueView?.close();
    this.#trueView = new CatalogView(this.#catalog);
    this.#trueCatalog = await Catalog.open(this.#trueView);
    this.#trueCatalog.onDatabase((_, db) => db && this.onRecord(db));
    const members = [...this.nodes.keys()].map((name) => ({ name, address: name }));
    if (life.alive) coordinator.service = await Coordinator.start({ catalog, members, ...this.#dependencies(life) });
  }

  loseCatalog() {
    this.#catalog.entries.clear();
  }

  /** @param {NodeMachine | CoordinatorMachine} machine */
  kill(machine) {
    const { life } = machine;
    if (!life.alive) return;
    life.die();
    if (machine instanceof CoordinatorMachine) void machine.view?.close();
    this.network.died(life);
  }

  /** @param {Life} life */
  #dependencies(life) {
    return { network: this.network.seenBy(life), secret: SECRET, env: life.env };
  }

  /**
   * Takes a line from a process's log. An error that is not expected ends the run.
   * @param {string} name
   * @param {keyof Logger} level
   * @param {Readonly<Record<string, unknown>>} fields
   * @param {string} message
   */
  log(name, level, fields, message) {
    this.#record(message);
    this.#print?.(`${" ".repeat(11)}${name}: ${message} ${JSON.stringify(fields)}`);
    if (level !== "error" || EXPECTED_ERROR.test(message)) return;
    if (BAD_DISK_ERROR.test(message) && this.node(String(fields.node)).asideUntil > this.scheduler.now) return;
    this.failure ??= fields.err instanceof Error ? fields.err : new Error(message);
  }
}
