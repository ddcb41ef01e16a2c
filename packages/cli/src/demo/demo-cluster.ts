/** The demo's cluster, which lives in a temporary directory so that its nodes can be killed and wiped. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { assert, OperatorError } from "@shardfeed/core";
import { Client } from "../client/client.js";
import { ClusterDirectory, type NodePlan } from "../cluster/cluster-directory.js";
import { NodeProcess } from "../cluster/node-process.js";
import { openCatalog, serve, startService } from "../coordinator/coordinator.js";
import { realEnv } from "../server/env.js";
import type { Lifetime } from "../server/lifetime.js";
import { LOOPBACK } from "../server/options.js";
import { readLogLevel } from "../server/settings.js";
import { NODES_DEFAULT } from "../terminal/flags.js";

const POLL_MS = 25;

export class DemoCluster {
  readonly names: readonly string[];
  readonly #running = new Map<string, NodeProcess>();

  /** The coordinator runs in this process. `lifetime` ends the nodes and deletes the directory. */
  static async start(version: string, lifetime: Lifetime): Promise<DemoCluster> {
    const env = realEnv("coordinator", readLogLevel("error"));
    const directory = new ClusterDirectory(mkdtempSync(join(tmpdir(), "shardfeed-demo-")));
    lifetime.defer(() => rmSync(directory.path, { recursive: true, force: true }));
    const secret = directory.secret();
    const plans = await directory.planNodes(NODES_DEFAULT, 0);
    const members = plans.map(({ name, address }) => ({ name, address }));
    const catalog = await openCatalog(directory.coordinatorDir, lifetime);
    const service = await startService({ catalog, members, secret, env }, lifetime);
    const admin = { name: "admin", password: env.randomHex(16) };
    const http = { service, host: LOOPBACK, port: 0, admin, secret, corsOrigins: [], version, env };
    const url = await serve(http, lifetime);
    const client = new Client({ url, auth: `${admin.name}:${admin.password}`, ca: undefined });
    const cluster = new DemoCluster(client, plans, secret, lifetime);
    await Promise.all(cluster.names.map((name) => cluster.start(name)));
    return cluster;
  }

  private constructor(
    readonly client: Client,
    private readonly plans: readonly NodePlan[],
    private readonly secret: string,
    private readonly lifetime: Lifetime,
  ) {
    this.names = plans.map(({ name }) => name);
    lifetime.defer(() => Promise.all([...this.#running.values()].map((node) => node.stop())));
  }

  async start(name: string): Promise<void> {
    const node = new NodeProcess(this.#findPlan(name), { secret: this.secret }, "error");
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
    rmSync(this.#findPlan(name).dir, { recursive: true });
  }

  async until(what: string, condition: () => Promise<boolean>): Promise<void> {
    if (!(await this.lifetime.waitUntil(condition, POLL_MS))) throw new OperatorError(`Gave up waiting for ${what}.`);
  }

  #findPlan(name: string): NodePlan {
    const plan = this.plans.find((each) => each.name === name);
    assert(plan, "a node has a plan");
    return plan;
  }
}
