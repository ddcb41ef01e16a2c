/** A node's part in its cluster: who the members are, which of them it calls, and which databases it keeps. */
import { isLost, type MemberRecord, type Membership, NO_MEMBERS } from "@shardfeed/core";
import type { Params, Peers, Result } from "@shardfeed/wire";
import type { Copies } from "./copies.js";
import type { Disk } from "./storage/disk.js";
import { NODE_KEYS } from "./storage/keys.js";

interface Parts {
  readonly name: string;
  readonly zone: string;
  readonly disk: Disk;
  readonly peers: Peers;
  readonly copies: Copies;
}

/** What a node last learned from a coordinator, kept so that replication goes on without one. */
interface Cluster {
  readonly serverUuid: string;
  readonly membership: Membership;
}

export class ClusterMember {
  readonly #parts: Parts;
  #cluster: Cluster = { serverUuid: "", membership: NO_MEMBERS };

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** Takes up the cluster that the directory remembers. Call once the node listens. */
  resume(): void {
    const stored = this.#parts.disk.get(NODE_KEYS.cluster);
    if (stored) this.#join(JSON.parse(stored) as Cluster);
  }

  inventory(): Result<"inventory"> {
    const { zone, copies } = this.#parts;
    return { ...this.#cluster, zone, databases: [...copies.databases.values()], dropped: [...copies.dropped] };
  }

  /** Applies a coordinator's word at once. It reaches the disk with the next commit. */
  configure({ serverUuid, membership, databases, created, dropped }: Params<"configure">): void {
    const { disk, copies } = this.#parts;
    const known = this.#cluster;
    const newest = membership.version >= known.membership.version ? membership : known.membership;
    const cluster: Cluster = { serverUuid: serverUuid || known.serverUuid, membership: newest };
    if (JSON.stringify(cluster) !== JSON.stringify(known)) {
      disk.put(NODE_KEYS.cluster, JSON.stringify(cluster));
      this.#join(cluster);
    }
    for (const uuid of dropped) copies.drop(uuid);
    for (const database of databases) copies.configure(database, created.includes(database.uuid));
  }

  #join(cluster: Cluster): void {
    const { name, peers } = this.#parts;
    this.#cluster = cluster;
    // Of each pair, the node with the lower name calls.
    const isCalled = (member: MemberRecord): boolean => member.name > name && !isLost(member);
    peers.dial(cluster.membership.members.filter(isCalled));
  }
}
