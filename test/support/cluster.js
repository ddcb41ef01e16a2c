// Starts a cluster of real processes on loopback, and kills, freezes and wipes them. It needs a build, but no test runner.
//
//   const cluster = await startCluster({ nodes: 3 });
//   await cluster.http.put("/db");
//   await cluster.kill("node2");
//   const { results } = await cluster.http.read("/db/_changes", { since: 0 });
//   await cluster.stop();
import { randomBytes } from "node:crypto";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { Client } from "./client.js";
import { reservePorts } from "./ports.js";
import { makeTempDir, removeTempDir, shardfeed } from "./processes.js";
import { until } from "./until.js";

export { Client, until };
export const COORDINATOR = "coordinator";
const RECENT_OUTPUT_LENGTH = 3000;

/**
 * @import { Membership } from "./bodies.js"
 * @import { Environment, Process } from "./processes.js"
 */

/**
 * @typedef {object} ClusterOptions
 * @property {number} [nodes] Three by default.
 * @property {number} [coordinators] More than one needs `etcd`.
 * @property {string} [etcd] The value of `--etcd`.
 * @property {string} [admin] The admin's `user:password`. Without it, the cluster is open to all.
 * @property {Environment} [env] Variables for every process.
 * @property {string} [bin] The command of another release.
 * @property {string} [secret] The cluster's secret, which is random by default.
 */

/**
 * @typedef {object} StartOptions
 * @property {boolean} [connected] False means not to wait until the coordinator sees every running node.
 * @property {Record<string, number>} [ports] Other ports, by name: where a process listens, or a coordinator finds nodes.
 * @property {string} [host] Where a node listens, or where a coordinator finds the nodes.
 * @property {string[]} [given] The nodes that a coordinator is given with `--node`. By default it is given all.
 * @property {(string | number)[]} [flags] More flags for the command.
 * @property {Environment} [env] More variables for this process.
 */

/**
 * Resolves once every node is connected.
 * @param {ClusterOptions} [options]
 */
export async function startCluster(options) {
  const cluster = await prepareCluster(options);
  try {
    await cluster.startAll();
    return cluster;
  } catch (error) {
    await cluster.stop();
    throw error;
  }
}

/**
 * Resolves with a cluster that has its ports and its directory, but no process yet.
 * @param {ClusterOptions} [options]
 */
export async function prepareCluster({ nodes = 3, coordinators = 1, ...options } = {}) {
  return new Cluster(await reservePorts(nodes + coordinators), coordinators, options);
}

/** A process is named `node1`, `node2`, … or `COORDINATOR`, `coordinator2`, …, and a method takes either kind of name. */
export class Cluster {
  #reservation;
  #env;
  /**
   * Every process that has run under each name, oldest first.
   * @type {Record<string, Process[]>}
   */
  #runs = {};

  /**
   * @param {import("./ports.js").Reservation} reservation
   * @param {number} coordinators
   * @param {ClusterOptions} options
   */
  constructor(reservation, coordinators, { admin, env, etcd, bin, secret }) {
    this.#reservation = reservation;
    this.nodes = reservation.ports.slice(coordinators).map((_, index) => `node${index + 1}`);
    const further = Array.from({ length: coordinators - 1 }, (_, index) => `${COORDINATOR}${index + 2}`);
    this.coordinators = [COORDINATOR, ...further];
    /** A test may change this, for the coordinators that start afterwards. */
    this.etcd = etcd;
    /** A test may change this, for the processes that start afterwards. Undefined means this checkout's command. */
    this.bin = bin;
    this.names = [COORDINATOR, ...this.nodes, ...further];
    for (const name of this.names) this.#runs[name] = [];
    this.dir = makeTempDir();
    this.secret = secret ?? randomBytes(16).toString("hex");
    this.#env = { SHARDFEED_SECRET: this.secret, SHARDFEED_ADMIN: admin, ...env };
    this.url = `http://127.0.0.1:${this.portOf(COORDINATOR)}`;
    this.http = new Client(this.url, { auth: admin });
  }

  /**
   * A client of the named process's port, as `http` is of the first coordinator's.
   * @param {string} name
   */
  httpOf(name) {
    return name === COORDINATOR
      ? this.http
      : new Client(`http://127.0.0.1:${this.portOf(name)}`, { auth: this.http.auth });
  }

  /** @param {string} name */
  dirOf(name) {
    return join(this.dir, name);
  }

  /** @param {string} name */
  portOf(name) {
    return this.#reservation.ports[this.names.indexOf(name)];
  }

  /**
   * The latest process of that name, running or not.
   * @param {string} name
   */
  processOf(name) {
    const latest = this.#runs[name].at(-1);
    if (!latest) throw new Error(`${name} was never started`);
    return latest;
  }

  /** @param {string} name */
  isRunning(name) {
    return this.#runs[name].some((run) => run.exit === undefined);
  }

  /**
   * All that `name` has printed and logged over its restarts. Without a name, all that any process has.
   * @param {string} [name]
   * @returns {string}
   */
  output(name) {
    if (name === undefined) return this.names.map((each) => `--- ${each}\n${this.output(each)}`).join("");
    return this.#runs[name].map((run) => run.output).join("");
  }

  /** The end of each process's output, for the report of a failure. */
  recentOutput() {
    return this.names.map((name) => `--- ${name}\n${this.output(name).slice(-RECENT_OUTPUT_LENGTH)}`).join("\n");
  }

  /**
   * Resolves once the process listens and the coordinator, if it runs, sees every running node.
   * @param {string} name
   * @param {StartOptions} [options]
   */
  async start(name, { connected = true, ports = {}, host, given = this.nodes, flags = [], env } = {}) {
    if (this.isRunning(name)) throw new Error(`${name} is already running`);
    const role = this.coordinators.includes(name)
      ? [
          "coordinator",
          ...(this.etcd ? ["--etcd", this.etcd] : []),
          ...given.flatMap((node) => ["--node", `${node}=${host ?? "127.0.0.1"}:${ports[node] ?? this.portOf(node)}`]),
        ]
      : ["node", "--name", name, ...(host ? ["--host", host] : [])];
    const args = [...role, "--dir", this.dirOf(name), "--port", ports[name] ?? this.portOf(name), ...flags];
    const child = shardfeed(args, { bin: this.bin ?? process.env.TEST_BUNDLE, env: { ...this.#env, ...env } });
    this.#runs[name].push(child);
    await child.printed(/is listening on/);
    if (connected && this.isRunning(COORDINATOR)) await this.untilLive();
  }

  /** Starts whatever is not running. */
  async startAll() {
    const stopped = this.names.filter((name) => !this.isRunning(name));
    await Promise.all(stopped.map((name) => this.start(name, { connected: false })));
    await this.untilLive();
  }

  /**
   * Signals at once, and resolves when the process has ended. The coordinator may not have noticed yet.
   * @param {string} name
   * @param {NodeJS.Signals} [signal]
   */
  kill(name, signal = "SIGKILL") {
    this.processOf(name).signal(signal);
    return this.processOf(name).ended();
  }

  /** @param {NodeJS.Signals} [signal] */
  killAll(signal) {
    return Promise.all(this.names.filter((name) => this.isRunning(name)).map((name) => this.kill(name, signal)));
  }

  /**
   * @param {string} name
   * @param {NodeJS.Signals} [signal]
   */
  async restart(name, signal) {
    await this.kill(name, signal);
    await this.start(name);
  }

  /**
   * Makes a process silent, with its connections open.
   * @param {string} name
   */
  freeze(name) {
    this.processOf(name).signal("SIGSTOP");
  }

  /** @param {string} name */
  thaw(name) {
    this.processOf(name).signal("SIGCONT");
  }

  /**
   * Simulates the loss of a disk: kills the process if it runs, and deletes its directory.
   * @param {string} name
   */
  async wipe(name) {
    if (this.isRunning(name)) await this.kill(name);
    rmSync(this.dirOf(name), { recursive: true, force: true });
  }

  /** Waits until each coordinator sees exactly these nodes: by default, those that run. */
  async untilLive(nodes = this.nodes.filter((node) => this.isRunning(node))) {
    const expected = nodes.toSorted().join();
    for (const name of this.coordinators.filter((each) => each === COORDINATOR || this.isRunning(each))) {
      /** @type {() => Promise<Membership>} */
      const membership = () => this.httpOf(name).read("/_membership");
      await until(async () => (await membership()).all_nodes.toSorted().join() === expected, {
        what: `the live nodes to be [${expected}]`,
      });
    }
  }

  /** Ends every process and deletes the data. */
  async stop() {
    await Promise.all(
      Object.values(this.#runs)
        .flat()
        .map((run) => run.destroy()),
    );
    removeTempDir(this.dir);
    await this.#reservation.release();
  }
}
