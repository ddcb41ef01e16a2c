import { Sandbox } from "@shardfeed/sandbox";
import { ClusterInspector } from "./admin/inspector.js";
import { Maintenance } from "./admin/maintenance.js";
import { collectMetrics } from "./admin/metrics.js";
import { Retention } from "./admin/retention.js";
import { Cluster, type ClusterOptions } from "./cluster/cluster.js";
import { ClusterTime } from "./cluster/cluster-time.js";
import { Databases } from "./cluster/databases.js";
import { Members } from "./cluster/members.js";
import { Mover } from "./cluster/mover.js";
import { Documents } from "./documents/documents.js";
import { Validation } from "./documents/validation.js";
import { Writes } from "./documents/writes.js";
import { Updates } from "./feed/db-updates.js";
import { Feeds } from "./feed/feeds.js";
import { ReadQueue } from "./routing/read-queue.js";
import { Router } from "./routing/router.js";
import type { Service } from "./service.js";

/** Routes requests to the nodes and merges their answers. Holds no documents. */
export class Coordinator implements Service {
  readonly databases: Databases;
  readonly documents: Documents;
  readonly feeds: Feeds;
  readonly inspector: ClusterInspector;
  readonly maintenance: Maintenance;
  readonly members: Members;
  readonly updates: Updates;
  readonly validation: Validation;
  readonly collectMetrics: Service["collectMetrics"];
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
    this.collectMetrics = (scrape) =>
      collectMetrics({ cluster: this.#cluster, router, feeds: this.feeds, time }, scrape);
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
