// A cluster of real processes on loopback. It needs a build, and no test runner.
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

/**
 * Resolves once every node is connected. `admin` is `user:password`; `env` goes to every process.
 * Several `coordinators` need `etcd`, the value of `--etcd`. `bin` is the command of another release.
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

/** A cluster that has its ports and directory, but no process yet. */
export async function prepareCluster({ nodes = 3, coordinators = 1, etcd, admin, env, bin, secret } = {}) {
  return new Cluster(await reservePorts(nodes + coordinators), admin, env, { coordinators, etcd, bin, secret });
}

/** Every verb that takes a name takes a node's (`node1`, `node2`, …) or a coordinator's (`COORDINATOR`, `coordinator2`, …). */
class Cluster {
  #reservation;
  #env;
  /** Every process that has run under each name, oldest first. */
  #runs = new Map();

  constructor(reservation, admin, env, { coordinators, etcd, bin, secret }) {
    this.#reservation = reservation;
    this.nodes = reservation.ports.slice(coordinators).map((_, index) => `node${index + 1}`);
    const further = Array.from({ length: coordinators - 1 }, (_, index) => `${COORDINATOR}${index + 2}`);
    this.coordinators = [COORDINATOR, ...further];
    /** For the coordinators that start from now on. */
    this.etcd = etcd;
    /** For the processes that start from now on. Undefined is this checkout's. */
    this.bin = bin;
    this.names = [COORDINATOR, ...this.nodes, ...further];
    for (const name of this.names) this.#runs.set(name, []);
    this.dir = makeTempDir();
    this.secret = secret ?? randomBytes(16).toString("hex");
    this.#env = { SHARDFEED_SECRET: this.secret, SHARDFEED_ADMIN: admin, ...env };
    this.url = `http://127.0.0.1:${this.portOf(COORDINATOR)}`;
    this.http = new Client(this.url, { auth: admin });
  }

  /** A client of any coordinator, as `http` is of the first. */
  httpOf(name) {
    return name === COORDINATOR
      ? this.http
      : new Client(`http://127.0.0.1:${this.portOf(name)}`, { auth: this.http.auth });
  }

  dirOf(name) {
    return join(this.dir, name);
  }

  portOf(name) {
    return this.#reservation.ports[this.names.indexOf(name)];
  }

  /** The latest `Process` of that name, running or not. */
  processOf(name) {
    return this.#runs.get(name).at(-1);
  }

  isRunning(name) {
    const latest = this.processOf(name);
    return latest !== undefined && latest.exit === undefined;
  }

  /** All that `name` has printed and logged over its restarts; without a name, all that any process has. */
  output(name) {
    if (name === undefined) return this.names.map((each) => `--- ${each}\n${this.output(each)}`).join("");
    return this.#runs
      .get(name)
      .map((run) => run.output)
      .join("");
  }

  /**
   * Resolves once the process listens and, unless `connected` is false, the coordinator sees every running node.
   * `ports` puts a node elsewhere, or tells a coordinator to find some there, and `given` which to name with `--node`.
   * `host` is where a node listens, or where a coordinator finds the nodes.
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
    const child = shardfeed(args, { bin: this.bin, env: { ...this.#env, ...env } });
    this.#runs.get(name).push(child);
    await child.printed(/is listening on/);
    if (connected && this.isRunning(COORDINATOR)) await this.untilLive();
  }

  /** Starts whatever is not running. */
  async startAll() {
    const stopped = this.names.filter((name) => !this.isRunning(name));
    await Promise.all(stopped.map((name) => this.start(name, { connected: false })));
    await this.untilLive();
  }

  /** Signals at once, and resolves when the process has ended. The coordinator may not have noticed yet. */
  kill(name, signal = "SIGKILL") {
    this.processOf(name).signal(signal);
    return this.processOf(name).ended();
  }

  killAll(signal) {
    return Promise.all(this.names.filter((name) => this.isRunning(name)).map((name) => this.kill(name, signal)));
  }

  async restart(name, signal) {
    await this.kill(name, signal);
    await this.start(name);
  }

  /** Makes a process silent, with its connections open. */
  freeze(name) {
    this.processOf(name).signal("SIGSTOP");
  }

  thaw(name) {
    this.processOf(name).signal("SIGCONT");
  }

  /** Loses the disk: kills the process if it runs, and deletes its directory. */
  async wipe(name) {
    if (this.isRunning(name)) await this.kill(name);
    rmSync(this.dirOf(name), { recursive: true, force: true });
  }

  /** Waits until each coordinator sees exactly these nodes: by default, those that run. */
  async untilLive(nodes = this.nodes.filter((node) => this.isRunning(node))) {
    const expected = nodes.toSorted().join();
    for (const name of this.coordinators.filter((each) => each === COORDINATOR || this.isRunning(each))) {
      await until(async () => (await this.httpOf(name).read("/_membership")).all_nodes.toSorted().join() === expected, {
        what: `the live nodes to be [${expected}]`,
      });
    }
  }

  /** Ends every process and deletes the data. */
  async stop() {
    await Promise.all([...this.#runs.values()].flat().map((run) => run.destroy()));
    removeTempDir(this.dir);
    await this.#reservation.release();
  }
}
