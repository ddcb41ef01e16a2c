// The simulated machines, and the processes that run on them from a start to a crash.
import { Drive } from "./drive.js";
import { ProcessDied } from "./errors.js";

/** @import { Service } from "@shardfeed/coordinator" */
/** @import { Env, Logger } from "@shardfeed/core" */
/** @import { StorageNode } from "@shardfeed/node" */
/** @import { CatalogView } from "./catalog-view.js" */
/** @import { Random } from "./random.js" */
/** @import { Event, Scheduler } from "./scheduler.js" */

/**
 * What all processes share.
 * @typedef {object} Host
 * @property {Scheduler} scheduler
 * @property {Random} random
 * @property {(name: string, level: keyof Logger, ...line: Parameters<Logger["info"]>) => void} log
 */

/** One life of a process. Its events are discarded once it has died, and are held back while it is frozen. */
export class Life {
  alive = true;
  #scheduler;
  /** Set while the process is frozen. @type {Event[] | undefined} */
  #heldEvents;
  /** For each call that a client is waiting on, the function that makes it fail. @type {Set<() => void>} */
  #pendingCalls = new Set();

  /**
   * @param {{ name: string, skewMs: number }} machine
   * @param {Host} host
   */
  constructor(machine, host) {
    const { scheduler, random } = host;
    this.name = machine.name;
    this.#scheduler = scheduler;
    /** @type {(level: keyof Logger) => Logger["info"]} */
    const logAt = (level) => (fields, message) => host.log(machine.name, level, fields, message);
    /** @type {Env} */
    this.env = {
      now: () => scheduler.now,
      date: () => scheduler.date + machine.skewMs,
      after: (delayMs, action) => scheduler.after(delayMs, action, this),
      soon: (action) => void scheduler.schedule(0, action, this, true),
      randomHex: (bytes) => random.hex(bytes),
      log: { debug: logAt("debug"), info: logAt("info"), warn: logAt("warn"), error: logAt("error") },
    };
  }

  /**
   * Whether an event that is due may run now. A frozen process keeps the event for later.
   * @param {Event} event
   */
  admits(event) {
    this.#heldEvents?.push(event);
    return this.alive && !this.#heldEvents;
  }

  /**
   * What a client sees of a call into this process: the call's outcome, or a failure if the process dies first.
   * @template T
   * @param {Promise<T>} promise
   * @returns {Promise<T>}
   */
  call(promise) {
    return new Promise((resolve, reject) => {
      const fail = () => reject(new ProcessDied(`${this.name} died`));
      if (this.alive) this.#pendingCalls.add(fail);
      else fail();
      promise.then(resolve, reject).finally(() => this.#pendingCalls.delete(fail));
    });
  }

  freeze() {
    this.#heldEvents ??= [];
  }

  thaw() {
    const held = this.#heldEvents ?? [];
    this.#heldEvents = undefined;
    for (const event of held) this.#scheduler.resume(event);
  }

  die() {
    this.alive = false;
    for (const fail of this.#pendingCalls) fail();
  }
}

export class NodeLife extends Life {
  /** Set once the node has started. @type {StorageNode | undefined} */
  server;

  /**
   * @param {{ name: string, skewMs: number }} machine
   * @param {Host} host
   */
  constructor(machine, host) {
    super(machine, host);
    this.drive = new Drive(this.env, host.random);
  }
}

export class NodeMachine {
  /** How far the wall clock is from the true time. */
  skewMs = 0;
  /** The node's keys and values, which outlast its lives. @type {Map<string, string>} */
  disk = new Map();
  /** Until this time, the node may refuse requests because its disk is or was slow. */
  asideUntil = 0;

  /**
   * @param {string} name
   * @param {Host} host
   */
  constructor(name, host) {
    this.name = name;
    /** @type {NodeLife} */
    this.life = new NodeLife(this, host);
  }
}

export class CoordinatorMachine {
  /** How far the wall clock is from the true time. */
  skewMs = 0;
  /** Unset while the coordinator is starting. @type {Service | undefined} */
  service;
  /** @type {CatalogView | undefined} */
  view;

  /**
   * @param {string} name
   * @param {Host} host
   */
  constructor(name, host) {
    this.name = name;
    /** @type {Life} */
    this.life = new Life(this, host);
  }
}
