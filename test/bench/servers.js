// Shardfeed and CouchDB behind one interface, so that a workload runs against either.
import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { reservePorts } from "../support/ports.js";
import { makeTempDir, removeTempDir, shardfeed } from "../support/processes.js";
import { until } from "../support/until.js";
import { jsonOf, wrong } from "./checks.js";
import { Ledger } from "./documents.js";
import { bytesIn } from "./files.js";
import { Http } from "./http.js";
import { cpuSecondsOf, findCouchdb, sum } from "./proc.js";

const NODES = ["node1", "node2", "node3"];
const QUIET = { windowMs: 200, coresMax: 0.15 };
const LOG_LENGTH_MAX = 2000;

class Server {
  #prefix = `bench-${randomBytes(4).toString("hex")}`;
  #created = 0;
  nodes = NODES;
  #paths = [];

  /** `roles` has a list of process ids under each name. */
  constructor(name, url, roles) {
    this.name = name;
    this.url = url;
    this.http = new Http(url);
    this.roles = roles;
  }

  pids = () => Object.values(this.roles).flat();

  /** `Client` is `Http` or `NodeHttp`. */
  useClient(Client) {
    this.http.close();
    this.http = new Client(this.url);
  }

  async ask(method, path, { body, status } = {}) {
    return jsonOf(await this.http.send(this.http.prepare(method, path, JSON.stringify(body))), status);
  }

  async createDatabase(q = 4) {
    const path = `/${this.#prefix}-${this.#created++}`;
    const n = this.nodes.length;
    this.#paths.push(path);
    await this.ask("PUT", `${path}?q=${q}&n=${n}`, { status: 201 });
    const { cluster } = await this.ask("GET", path);
    if (cluster?.q !== q || cluster.n !== n) wrong(`${this.name} did not give q=${q}, n=${n}`, cluster);
    return { server: this, path, ledger: new Ledger() };
  }

  async deleteDatabases() {
    for (const path of this.#paths.splice(0)) await this.http.send(this.http.prepare("DELETE", path));
    this.http.close();
  }

  /** Lets replication and compaction finish, for at most `ms`. If the processes are unknown, it waits all of `ms`. */
  async settle(ms) {
    for (let left = ms; left > 0; left -= QUIET.windowMs) {
      const before = cpuSecondsOf(this.pids());
      await sleep(Math.min(left, QUIET.windowMs));
      if ((cpuSecondsOf(this.pids()) - before) * 1000 <= QUIET.windowMs * QUIET.coresMax) return;
    }
  }
}

export async function reachCouchdb(url, pids) {
  const server = new Server("CouchDB", url, { nodes: pids ?? [] });
  const { all_nodes: nodes } = await server.ask("GET", "/_membership");
  if (nodes.length !== NODES.length) wrong("CouchDB must have three live nodes", nodes);
  server.version = (await server.ask("GET", "/")).version;
  const { hostname, port } = new URL(url);
  const isLocal = /^(localhost|127\.[\d.]+|\[::1\])$/.test(hostname);
  if (!pids && isLocal) server.roles.nodes = findCouchdb(Number(port || 80), nodes.length);
  server.http.close();
  return server;
}

class Shardfeed extends Server {
  #dir = makeTempDir();
  #env;
  #port;
  #processes = [];

  constructor(port, profile, nodeCount) {
    const admin = `admin:${randomBytes(8).toString("hex")}`;
    super("Shardfeed", `http://${admin}@127.0.0.1:${port}`, {});
    this.nodes = NODES.slice(0, nodeCount);
    this.#port = port;
    this.#env = { SHARDFEED_ADMIN: admin, SHARDFEED_SECRET: randomBytes(16).toString("hex") };
    if (profile === undefined) return;
    mkdirSync(profile, { recursive: true });
    this.#env.BENCH_PROFILE_DIR = resolve(profile);
    this.#env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ""} --import ${new URL("profiler.js", import.meta.url)}`;
  }

  async start() {
    const cluster = this.#run("cluster", "--dir", this.#dir, "--port", this.#port, "--nodes", this.nodes.length);
    await cluster.printed(/Data is in/);
    const nodes = this.nodes.map((name) => Number(readFileSync(join(this.#dir, `${name}.pid`), "utf8")));
    this.roles = { coordinator: [cluster.pid], nodes };
  }

  /** Kills the last node and starts it on an empty directory. Resolves with its name once it listens. */
  async replaceNode() {
    const name = this.nodes.at(-1);
    const port = JSON.parse(readFileSync(join(this.#dir, "node-ports.json"), "utf8")).at(-1);
    process.kill(this.roles.nodes.pop(), "SIGKILL");
    await this.#processes[0].printed(new RegExp(`${name} was killed`));
    await until(async () => !(await this.ask("GET", "/_membership")).all_nodes.includes(name));
    rmSync(join(this.#dir, name), { recursive: true });
    const node = this.#run("node", "--name", name, "--dir", join(this.#dir, name), "--port", port);
    this.roles.nodes.push(node.pid);
    await node.printed(/is listening on/);
    return name;
  }

  /** The size of all the nodes' directories. */
  diskBytes() {
    return sum(this.nodes.map((name) => bytesIn(join(this.#dir, name))));
  }

  /** Stops cleanly, since profiles are written on exit. */
  async stop() {
    this.http.close();
    for (const each of this.#processes) each.signal("SIGTERM");
    await Promise.allSettled(this.#processes.map((each) => each.ended()));
    await Promise.all(this.#processes.map((each) => each.destroy()));
    removeTempDir(this.#dir);
  }

  get log() {
    return this.#processes.map(({ stderr }) => stderr.slice(-LOG_LENGTH_MAX)).join("");
  }

  #run(...args) {
    this.#processes.push(shardfeed(args, { asCommand: true, env: this.#env }));
    return this.#processes.at(-1);
  }
}

/** Runs `work` with a new `shardfeed cluster`. */
export async function withShardfeed({ profile, nodeCount = NODES.length }, work) {
  const { ports, release } = await reservePorts(1);
  const server = new Shardfeed(ports[0], profile, nodeCount);
  try {
    await server.start();
    return await work(server);
  } finally {
    if (server.log) console.error(`The end of Shardfeed's log:\n${server.log}`);
    await server.stop();
    await release();
  }
}
