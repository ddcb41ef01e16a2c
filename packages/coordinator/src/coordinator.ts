/** Assembles a coordinator, which routes requests to the nodes and merges their answers. It stores no documents. */
import { Sandbox } from "@shardfeed/sandbox";
import { ClusterInspector } from "./admin/inspector.js";
import { Maintenance } from "./admin/maintenance.js";
import { collectMetrics } from "./admin/metrics.js";
import { Mirrors } from "./admin/mirrors.js";
import { Retention } from "./admin/retention.js";
import { Backups } from "./backup/backups.js";
import { Restores } from "./backup/restores.js";
import { Cluster, type ClusterOptions } from "./cluster/cluster.js";
import { Databases } from "./cluster/databases.js";
import { Members } from "./cluster/members.js";
import { Mover } from "./cluster/mover.js";
import { Consumers } from "./consumers/consumers.js";
import { ConsumerMetrics } from "./consumers/metrics.js";
import { Documents } from "./documents/documents.js";
import { RangeWriter } from "./documents/range-writer.js";
import { Validation } from "./documents/validation.js";
import { ChannelFeeds } from "./feed/channel-feeds.js";
import { ChannelSets } from "./feed/channel-sets.js";
import { DbUpdates } from "./feed/db-updates.js";
import { Feeds } from "./feed/feeds.js";
import { Resharder } from "./reshard/resharder.js";
import { ReadQueue } from "./routing/read-queue.js";
import { Router } from "./routing/router.js";
import type { Service } from "./service.js";
import { Verifier } from "./verify/verifier.js";

export class Coordinator implements Service {
  readonly databases: Databases;
  readonly documents: Documents;
  readonly feeds: Feeds;
  readonly channelFeeds: ChannelFeeds;
  readonly consumers: Consumers;
  readonly backups: Backups;
  readonly restores: Restores;
  readonly inspector: ClusterInspector;
  readonly maintenance: Maintenance;
  readonly members: Members;
  readonly mirrors: Mirrors;
  readonly reshards: Resharder;
  readonly updates: DbUpdates;
  readonly validation: Validation;
  readonly verifier: Verifier;
  readonly collectMetrics: Service["collectMetrics"];
  /** In the order in which they are closed. */
  readonly #closables: readonly { close(): void }[];

  private constructor(options: ClusterOptions) {
    const { catalog, env } = options;
    const cluster = new Cluster(options);
    const router = new Router(cluster, catalog, env);
    this.databases = new Databases(catalog, cluster, env);
    const writer = new RangeWriter(router, env, (db, certain) => this.updates.written(db, certain));
    const reads = new ReadQueue(router, env, () => writer.active);
    this.documents = new Documents(router, reads, writer, env, cluster);
    this.feeds = new Feeds(router, reads, catalog, env);
    const { databases, documents, feeds } = this;
    this.channelFeeds = new ChannelFeeds({
      feeds,
      sets: new ChannelSets(documents, router, env),
      router,
      cluster,
      env,
    });
    this.consumers = new Consumers({ catalog, cluster, databases, documents, feeds, router, env });
    const consumers = new ConsumerMetrics(catalog, this.consumers, env);
    this.backups = new Backups(cluster, router, this.consumers);
    this.restores = new Restores(cluster, databases, this.consumers);
    this.mirrors = new Mirrors(cluster, this.databases, this.documents);
    this.collectMetrics = (scrape) =>
      collectMetrics({ cluster, router, env, feeds, consumers, mirrors: this.mirrors }, scrape);
    this.inspector = new ClusterInspector(cluster, router);
    this.maintenance = new Maintenance(cluster, router, this.consumers, catalog, env);
    this.verifier = new Verifier(catalog, cluster, env);
    const mover = new Mover({ catalog, cluster, env });
    this.members = new Members(catalog, cluster, mover);
    this.reshards = new Resharder({ catalog, cluster, env }, mover);
    const retention = new Retention(catalog, this.maintenance, env);
    this.updates = new DbUpdates(catalog, this.databases, this.documents, this.inspector, env);
    const sandbox = new Sandbox(env);
    this.validation = new Validation(catalog, this.databases, this.documents, sandbox);
    this.#closables = [this.reshards, mover, retention, this.consumers, this.feeds, this.updates, sandbox, cluster];
  }

  /** Does not wait for the nodes, so that processes can start in any order. */
  static async start(options: ClusterOptions): Promise<Coordinator> {
    return new Coordinator(options);
  }

  async stop(): Promise<void> {
    for (const part of this.#closables) part.close();
  }
}
