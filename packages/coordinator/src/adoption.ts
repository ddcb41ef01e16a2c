import type { Catalog } from "@shardfeed/catalog";
import type { DatabaseRecord, Env, Member, MemberRecord, Membership } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";

export type Orders = Partial<Pick<Params<"configure">, "databases" | "created" | "dropped">>;

/** The members, with those that this coordinator was started with added, or moved to the address that it was given. */
export function withGiven(members: readonly MemberRecord[], given: readonly Member[]): MemberRecord[] {
  const added = given.filter(({ name }) => !members.some((member) => member.name === name));
  return [
    ...members.map((member) => ({
      ...member,
      address: given.find(({ name }) => name === member.name)?.address ?? member.address,
    })),
    ...added.map(({ name, address }): MemberRecord => ({ name, address, zone: "", state: "active" })),
  ];
}

/** Takes into the catalog what the nodes know and it does not, as after the loss of the coordinator's directory. */
export class Adoption {
  /** The cluster's uuid, as the nodes have it. */
  serverUuid = "";
  readonly #catalog: Catalog;
  readonly #env: Env;
  readonly #given: readonly Member[];
  readonly #broadcast: (orders: Orders) => Promise<void>;
  /** By the nodes' word. A catalog that was lost has no record of these deletions. */
  readonly #dropped = new Set<string>();

  constructor(catalog: Catalog, env: Env, given: readonly Member[], broadcast: (orders: Orders) => Promise<void>) {
    this.#catalog = catalog;
    this.#env = env;
    this.#given = given;
    this.#broadcast = broadcast;
  }

  async adopt(node: string, inventory: Result<"inventory">): Promise<void> {
    const catalog = this.#catalog;
    const { serverUuid, databases, dropped } = inventory;
    this.serverUuid ||= serverUuid;
    for (const uuid of dropped) this.#dropped.add(uuid);
    // What looks new may only be what another coordinator did a moment ago.
    await catalog.refresh();
    await catalog.adoptMembership(inventory.membership);
    await catalog.updateMembership((now) => this.#membersAfter(now, node, inventory.zone));
    for (const database of [...catalog.databases.values(), ...databases]) {
      if (!this.#wasDropped(database.uuid) || catalog.isDropping(database.uuid)) continue;
      await catalog.drop(database);
      await this.#broadcast({ dropped: [database.uuid] });
    }
    for (const database of databases) {
      if (await catalog.update(database.name, (known) => this.#newer(known, database)))
        await this.#broadcast({ databases: [database] });
    }
  }

  /** Only the address of the node that has just answered is known to be good. */
  #membersAfter(
    { members, rebalancing }: Membership,
    node: string,
    zone: string,
  ): Omit<Membership, "version"> | undefined {
    const given = this.#given.filter(({ name }) => name === node || !members.some((member) => member.name === name));
    const after = withGiven(members, given).map((member) => (member.name === node ? { ...member, zone } : member));
    return JSON.stringify(after) === JSON.stringify(members) ? undefined : { members: after, rebalancing };
  }

  #wasDropped(uuid: string): boolean {
    return this.#dropped.has(uuid) || this.#catalog.wasDropped(uuid);
  }

  #newer(known: DatabaseRecord | undefined, found: DatabaseRecord): DatabaseRecord | undefined {
    if (this.#wasDropped(found.uuid) || this.#catalog.isDropping(found.uuid)) return undefined;
    if (!known) return found;
    if (known.uuid === found.uuid) return found.version > known.version ? found : undefined;
    this.#env.log.warn(
      { database: found.name },
      "two databases have one name: the older is kept on its nodes, but not served",
    );
    return found.createdAt > known.createdAt ? found : undefined;
  }
}
