/** A cluster in a temporary directory, whose nodes are there to be harmed. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { assert, type Env, OperatorError, sleep } from "@shardfeed/core";
import { Client } from "../client/client.js";
import { ClusterDirectory, type NodePlan } from "../cluster/cluster-directory.js";
import { NodeProcess } from "../cluster/node-process.js";
import { coordinate, openCatalog, serve } from "../coordinator/coordinator.js";
import { addressOf, LOOPBACK } from "../server/address.js";
import { realEnv } from "../server/env.js";
import type { Lifetime } from "../server/lifetime.js";
import { readLogLevel } from "../server/settings.js";
import { NODES_DEFAULT } from "../terminal/flags.js";

const WAIT_MS_MAX = 30_000;
const POLL_MS = 25;

interface Parts {
  readonly client: Client;
  readonly plans: readonly NodePlan[];
  readonly secret: string;
  readonly env: Env;
  readonly lifetime: Lifetime;
}

export class DemoCluster {
  readonly client: Client;
  readonly names: readonly string[];
  readonly #parts: Parts;
  readonly #running = new Map<string, NodeProcess>();

  /** The coordinator runs in this process. `lifetime` ends the nodes and deletes the directory. */
  static async start(version: string, lifetime: Lifetime): Promise<DemoCluster> {
    const env = realEnv("coordinator", readLogLevel("error"));
    const directory = new ClusterDirectory(mkdtempSync(join(tmpdir(), "shardfeed-demo-")));
    lifetime.defer(() => rmSync(directory.path, { recursive: true, force: true }));
    const secret = directory.secret();
    const plans = await directory.planNodes(NODES_DEFAULT, 0);
    const members = plans.map(({ name, port }) => ({ name, address: addressOf(LOOPBACK, port) }));
    const catalog = await openCatalog(directory.coordinatorDir, lifetime);
    const service = await coordinate({ catalog, members, secret, env }, lifetime);
    const admin = { name: "admin", password: env.randomHex(16) };
    const url = await serve(
      { service, host: LOOPBACK, port: 0, admin, secret, corsOrigins: [], version, env },
      lifetime,
    );
    const client = new Client({ url, auth: `${admin.name}:${admin.password}`, ca: undefined });
    const cluster = new DemoCluster({ client, plans, secret, env, lifetime });
    await Promise.all(cluster.names.map((name) => cluster.start(name)));
    return cluster;
  }

  private constructor(parts: Parts) {
    this.#parts = parts;
    this.client = parts.client;
    this.names = parts.plans.map(({ name }) => name);
    parts.lifetime.defer(async () => {
      await Promise.all([...this.#running.values()].map((node) => node.stop()));
    });
  }

  async start(name: string): Promise<void> {
    const node = new NodeProcess(this.#planOf(name), this.#parts.secret, "error");
    this.#running.set(name, node);
    await node.listening();
    await this.until(`${name} to connect`, async () =>
      (await this.client.json<{ all_nodes: string[] }>("GET", "/_membership")).all_nodes.includes(name),
    );
  }

  /** Resolves with the id that the process had. */
  async kill(name: string): Promise<number> {
    const node = this.#running.get(name);
    assert(node?.pid, "only a running node is killed");
    process.kill(node.pid, "SIGKILL");
    await node.ended;
    this.#running.delete(name);
    return node.pid;
  }

  wipe(name: string): void {
    rmSync(this.#planOf(name).dir, { recursive: true });
  }

  async until(what: string, holds: () => Promise<boolean>): Promise<void> {
    const { env, lifetime } = this.#parts;
    const deadline = env.now() + WAIT_MS_MAX;
    while (!(await holds())) {
      if (lifetime.stopping || env.now() > deadline) throw new OperatorError(`Gave up waiting for ${what}.`);
      await sleep(env, POLL_MS);
    }
  }

  #planOf(name: string): NodePlan {
    const plan = this.#parts.plans.find((each) => each.name === name);
    assert(plan, "a node has a plan");
    return plan;
  }
}
