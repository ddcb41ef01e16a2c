/**
 * A node's part in its cluster: who the members are, which of them it calls, and which databases it keeps.
 *
 * A data directory may have been copied, as in a restore drill, and the members that it names are then the production
 * cluster's. So a node that cannot tell that it is at its recorded address is *displaced*, and calls nobody until a
 * coordinator has reached it.
 */
import type { Env, Membership } from "@shardfeed/core";
import { higherFloor, isCallable, memberNamed, NO_MEMBERS, verifiedBy } from "@shardfeed/core";
import type { Network, Params, Peers, Result } from "@shardfeed/wire";
import type { GroupCommit } from "../storage/group-commit.js";
import { putIdentity } from "../storage/identity.js";
import { NODE_KEYS } from "../storage/keys.js";
import type { Copies } from "./copies.js";

interface Parts {
  readonly name: string;
  readonly zone: string;
  /** Where the node listens, which need not be where others call it. */
  readonly address: string;
  readonly network: Network;
  readonly env: Env;
  readonly disk: GroupCommit;
  readonly peers: Peers;
  readonly copies: Copies;
}

/** What a node last learned from a coordinator, kept so that replication goes on without one. */
interface Cluster {
  readonly serverUuid: string;
  readonly membership: Membership;
  /** The machine and listening address at which a coordinator last reached this node. Release 0.1.0 recorded none. */
  readonly location?: string | undefined;
}

export class ClusterMember {
  readonly #location: string;
  #cluster: Cluster = { serverUuid: "", membership: NO_MEMBERS };
  #displaced = false;

  constructor(private readonly parts: Parts) {
    this.#location = `${parts.address} on ${parts.network.machine ?? "this machine"}`;
  }

  /** Rejoins the cluster that the directory remembers. Call it once the node listens. */
  resume(): void {
    const { disk, address } = this.parts;
    const stored = disk.get(NODE_KEYS.cluster);
    if (!stored) return;
    this.#cluster = JSON.parse(stored) as Cluster;
    const recorded = this.#addressIn(this.#cluster.membership);
    this.#displaced = this.#cluster.location !== this.#location && recorded !== address;
    this.#connect();
    if (this.#displaced) void this.#resolveAddress(recorded);
  }

  inventory(): Result<"inventory"> {
    const { zone, copies, peers } = this.parts;
    const { serverUuid, membership } = this.#cluster;
    return {
      serverUuid,
      membership,
      zone,
      databases: [...copies.databases.values()],
      dropped: [...copies.dropped],
      displaced: this.#displaced,
      coordinatorProtocol: peers.coordinatorProtocol,
    };
  }

  /** Applies what a coordinator has sent at once. It reaches the disk with the next commit. */
  configure({ serverUuid, membership, databases, created, dropped }: Params<"configure">): void {
    const { copies } = this.parts;
    this.#learn(serverUuid, membership);
    for (const uuid of dropped) copies.drop(uuid);
    for (const database of databases) copies.configure(database, created.includes(database.uuid));
  }

  #learn(serverUuid: string, told: Membership): void {
    const { name, env, disk } = this.parts;
    const known = this.#cluster;
    const wasDisplaced = this.#displaced;
    const isNewest = told.version >= known.membership.version;
    // The coordinator reached this node at its address in `told`. If that list is out of date, it proves the node's
    // location only if it agrees with the recorded address.
    const isLocated = isNewest || this.#addressIn(told) === this.#addressIn(known.membership);
    const newest = isNewest ? told : known.membership;
    const members = verifiedBy(newest.members, wasDisplaced ? [] : known.membership.members);
    const floor = higherFloor(known.membership.floor, told.floor);
    this.#displaced &&= !isLocated;
    this.#cluster = {
      serverUuid: serverUuid || known.serverUuid,
      membership: { ...newest, members, floor },
      location: isLocated ? this.#location : known.location,
    };
    const text = JSON.stringify(this.#cluster);
    if (text === JSON.stringify(known)) return;
    disk.put(NODE_KEYS.cluster, text);
    if (floor !== known.membership.floor) putIdentity(disk, name, floor);
    if (wasDisplaced && isLocated)
      env.log.info({ address: this.#addressIn(told) }, "a coordinator has reached this node");
    this.#connect();
  }

  /** The recorded address may be another name for the listening one, as it is for a node that is bound to 0.0.0.0. */
  async #resolveAddress(recorded: string | undefined): Promise<void> {
    const { network, address, env } = this.parts;
    const isHere = recorded !== undefined && (await network.leadsTo?.(recorded, address).catch(() => false));
    if (!this.#displaced) return;
    this.#displaced = !isHere;
    if (isHere) return this.#connect();
    env.log.warn(
      { recorded, listening: address },
      "this node may have been moved or copied: it calls no other until a coordinator reaches it",
    );
  }

  #addressIn({ members }: Membership): string | undefined {
    return memberNamed(members, this.parts.name)?.address;
  }

  #connect(): void {
    const { name, peers } = this.parts;
    const { members, floor } = this.#cluster.membership;
    peers.setFloor(floor);
    // Of each pair, the node with the lower name calls.
    peers.dial(this.#displaced ? [] : members.filter((member) => member.name > name && isCallable(member)));
  }
}
