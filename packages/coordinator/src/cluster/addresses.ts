/**
 * Which of the members' addresses a coordinator may call, and pass on to the nodes.
 *
 * A cluster that is started from copied directories knows the addresses of the original, and shares its secret. So an
 * address is *unverified* if it comes from a node that is not where its own record says, or from a catalog that may be
 * a copy and that the `--node` flags contradict. A flag, `nodes add`, or a node that has stayed in place verifies it.
 */
import type { Catalog } from "@shardfeed/catalog";
import {
  isCallable,
  isLost,
  type Member,
  type MemberRecord,
  type Membership,
  memberNamed,
  withVerified,
} from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";

/** The members, with those that this coordinator was started with added, or moved to the address that it was given. */
export function withGiven(members: readonly MemberRecord[], given: readonly Member[]): MemberRecord[] {
  const added = given.filter(({ name }) => !memberNamed(members, name));
  return [
    ...members.map((member) => {
      const address = memberNamed(given, member.name)?.address;
      return address ? withVerified({ ...member, address }, true) : member;
    }),
    ...added.map(({ name, address }): MemberRecord => ({ name, address, zone: "", state: "active" })),
  ];
}

function keyOf({ name, address }: Member): string {
  return `${name}=${address}`;
}

export class Addresses {
  readonly #catalog: Catalog;
  readonly #given: readonly Member[];
  /** Addresses that have answered this coordinator, or that a node which has stayed in place calls. */
  readonly #verified = new Set<string>();
  /** Addresses that the catalog came with, and has yet to mark as unverified. Unset until it has members. */
  #doubted: Set<string> | undefined;

  constructor(catalog: Catalog, given: readonly Member[]) {
    this.#catalog = catalog;
    this.#given = given;
  }

  /** The members as this coordinator calls them, and tells the nodes to. */
  get members(): MemberRecord[] {
    return withGiven(this.marked(), this.#given);
  }

  /** The catalog's members, with the marks that it ought to have. */
  marked(): MemberRecord[] {
    const { members } = this.#catalog.membership;
    if (members.length > 0) this.#doubted ??= new Set(this.#mayBeCopied(members) ? members.map(keyOf) : []);
    return members.map((member) => {
      const key = keyOf(member);
      return withVerified(member, this.#verified.has(key) || !(member.unverified || this.#doubted?.has(key)));
    });
  }

  /** Call once the catalog holds what `marked` gave. From then on it speaks for itself, also after a restart. */
  saved(): void {
    if (!this.#doubted) return;
    this.#doubted.clear();
    this.#catalog.location?.record();
  }

  /** Takes note of a node that has answered at `node.address`. Returns its membership, as far as that can be trusted. */
  heard(node: Member, { membership, displaced }: Result<"inventory">): Membership {
    this.#verified.add(keyOf(node));
    if (!displaced || memberNamed(membership.members, node.name)?.address === node.address) {
      for (const member of membership.members.filter(isCallable)) this.#verified.add(keyOf(member));
      return membership;
    }
    const known = this.marked();
    const members = membership.members.map((member) => {
      const own = memberNamed(known, member.name);
      return withVerified({ ...member, address: own?.address ?? member.address }, !!own && !own.unverified);
    });
    return { ...membership, members };
  }

  #mayBeCopied(members: readonly MemberRecord[]): boolean {
    const isContradicted = (member: MemberRecord): boolean =>
      !isLost(member) && (memberNamed(this.#given, member.name) ?? member).address !== member.address;
    return !this.#catalog.location?.isRecorded && members.some(isContradicted);
  }
}
