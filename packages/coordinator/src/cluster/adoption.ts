/** Copies into the catalog what only the nodes know, for example after the coordinator's directory was lost. */
import type { Catalog } from "@shardfeed/catalog";
import {
  type DatabaseRecord,
  type Env,
  isLaterRecord,
  type Member,
  type Membership,
  memberNamed,
} from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import { withGiven } from "./addresses.js";

export type NodeUpdate = Partial<Pick<Params<"configure">, "databases" | "created" | "dropped">>;

/** A node that has answered, with the address at which it was dialled and the protocol level that it spoke. */
export interface ReachedNode extends Member {
  readonly protocol: number;
}

export class Adoption {
  /** The cluster's uuid, as the nodes have it. */
  serverUuid = "";
  /** The uuids of databases that nodes report as dropped. A catalog that was lost has no record of these drops. */
  readonly #dropped = new Set<string>();

  constructor(
    private readonly catalog: Catalog,
    private readonly env: Env,
    private readonly given: readonly Member[],
    private readonly broadcast: (update: NodeUpdate) => Promise<void>,
  ) {}

  async adopt(node: ReachedNode, inventory: Result<"inventory">): Promise<void> {
    const catalog = this.catalog;
    const { serverUuid, databases, dropped } = inventory;
    this.serverUuid ||= serverUuid;
    for (const uuid of dropped) this.#dropped.add(uuid);
    // The catalog is refreshed first, since what looks new may be what another coordinator did a moment ago.
    await catalog.refresh();
    await catalog.adoptMembership(inventory.membership);
    await catalog.updateMembership((now) => this.#membersAfter(now, node, inventory.zone));
    for (const database of [...catalog.databases.values(), ...databases]) {
      if (!this.#wasDropped(database.uuid) || catalog.isDropping(database.uuid)) continue;
      await catalog.drop(database);
      await this.broadcast({ dropped: [database.uuid] });
    }
    for (const database of databases) {
      if (await catalog.update(database.name, (known) => this.#newer(known, database)))
        await this.broadcast({ databases: [database] });
    }
  }

  /** A flag changes the stored address only of the node that has just answered, since only that is known to work. */
  #membersAfter(before: Membership, node: ReachedNode, zone: string): Omit<Membership, "version"> | undefined {
    const { members, rebalancing } = before;
    const given = this.given.filter(({ name }) => name === node.name || !memberNamed(members, name));
    const after = withGiven(members, given).map((member) =>
      member.name === node.name ? { ...member, zone, protocol: node.protocol } : member,
    );
    return JSON.stringify(after) === JSON.stringify(members) ? undefined : { members: after, rebalancing };
  }

  #wasDropped(uuid: string): boolean {
    return this.#dropped.has(uuid) || this.catalog.wasDropped(uuid);
  }

  #newer(known: DatabaseRecord | undefined, found: DatabaseRecord): DatabaseRecord | undefined {
    if (this.#wasDropped(found.uuid) || this.catalog.isDropping(found.uuid)) return undefined;
    if (!known) return found;
    if (known.uuid === found.uuid) return isLaterRecord(found, known) ? found : undefined;
    this.env.log.warn(
      { database: found.name },
      "two databases have one name: the older is kept on its nodes, but not served",
    );
    return found.createdAt > known.createdAt ? found : undefined;
  }
}
