import { Sandbox } from "@shardfeed/sandbox";
import { Cluster, type ClusterOptions } from "./cluster.js";
import { ClusterTime } from "./cluster-time.js";
import { Databases } from "./databases.js";
import { Documents } from "./documents.js";
import { Feeds } from "./feed/feeds.js";
import { ClusterInspector } from "./inspector.js";
import { ReadQueue } from "./load/read-queue.js";
import { Maintenance } from "./maintenance.js";
import { Members } from "./members.js";
import { Mover } from "./mover.js";
import { Observer } from "./observer.js";
import { Retention } from "./retention.js";
import { Router } from "./router.js";
import type { Service } from "./service.js";
import { Updates } from "./updates.js";
import { Validation } from "./validation.js";
import { Writes } from "./write/writes.js";

/** Routes requests to the nodes and merges their answers. Holds no documents. */
export class Coordinator implements Service {
  readonly databases: Databases;
  readonly documents: Documents;
  readonly feeds: Feeds;
  readonly inspector: ClusterInspector;
  readonly maintenance: Maintenance;
  readonly members: Members;
  readonly metrics: Observer;
  readonly updates: Updates;
  readonly validation: Validation;
  readonly #cluster: Cluster;
  readonly #mover: Mover;
  readonly #retention: Retention;
  readonly #sandbox: Sandbox;

  private constructor(options: ClusterOptions) {
    const { catalog, env } = options;
    this.#cluster = new Cluster(options);
    const time = new ClusterTime(this.#cluster, env);
    const router = new Router(this.#cluster, catalog, env);
    this.databases = new Databases(catalog, this.#cluster, env);
    const writes = new Writes(router, env, (db, certain) => this.updates.written(db, certain));
    const reads = new ReadQueue(router, env, () => writes.active);
    this.documents = new Documents(router, reads, writes, env);
    this.feeds = new Feeds(router, reads, catalog, env);
    this.metrics = new Observer(this.#cluster, router, this.feeds, time);
    this.inspector = new ClusterInspector(this.#cluster, router);
    this.maintenance = new Maintenance(this.#cluster, router, time);
    this.#mover = new Mover(catalog, this.#cluster, env);
    this.members = new Members(catalog, this.#cluster, this.#mover, time);
    this.#retention = new Retention(catalog, this.maintenance, env);
    const { databases, documents, inspector } = this;
    this.updates = new Updates({ catalog, databases, documents, inspector, env });
    this.#sandbox = new Sandbox(env);
    this.validation = new Validation({ catalog, databases, documents, sandbox: this.#sandbox });
  }

  /** Does not wait for the nodes: processes start in any order. */
  static async start(options: ClusterOptions): Promise<Coordinator> {
    return new Coordinator(options);
  }

  async stop(): Promise<void> {
    this.#mover.close();
    this.#retention.close();
    this.feeds.close();
    this.updates.close();
    this.#sandbox.close();
    this.#cluster.close();
  }
}
