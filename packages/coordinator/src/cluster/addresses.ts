/**
 * Decides which of the members' addresses a coordinator may dial, and pass on to the nodes.
 *
 * A cluster that is started from copied directories knows the original's addresses, and shares its secret. So an
 * address is *unverified* if it comes from a node that is not where its own record says, or from a catalog that may be
 * a copy and that the `--node` flags contradict. A flag, `nodes add`, or a node that has not moved verifies it.
 */
import type { Catalog } from "@shardfeed/catalog";
import type { Member, MemberRecord, Membership } from "@shardfeed/core";
import { isCallable, isLost, memberNamed, withVerified } from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";

/** Applies the `--node` flags: a known member takes the given address, and an unknown one is added. */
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

function addressKey({ name, address }: Member): string {
  return `${name}=${address}`;
}

export class Addresses {
  /** Addresses that have answered this coordinator, or that are dialled by a node that has not moved. */
  readonly #verified = new Set<string>();
  /** Addresses from a possibly copied catalog that it has yet to store as unverified. Unset until it has members. */
  #suspect: Set<string> | undefined;

  constructor(
    private readonly catalog: Catalog,
    private readonly given: readonly Member[],
  ) {}

  /** The members with the addresses that this coordinator dials, and tells the nodes to dial. */
  get members(): MemberRecord[] {
    return withGiven(this.annotated(), this.given);
  }

  /** The catalog's members, each with the `unverified` flag that it ought to have. */
  annotated(): MemberRecord[] {
    const { members } = this.catalog.membership;
    if (members.length > 0) this.#suspect ??= new Set(this.#mayBeCopied(members) ? members.map(addressKey) : []);
    return members.map((member) => {
      const key = addressKey(member);
      return withVerified(member, this.#verified.has(key) || !(member.unverified || this.#suspect?.has(key)));
    });
  }

  /** Call once the catalog has stored the result of `annotated`. Its flags are then trusted, also after a restart. */
  markSaved(): void {
    if (!this.#suspect) return;
    this.#suspect.clear();
    this.catalog.location?.record();
  }

  /** Records that a node has answered at `node.address`. Returns its membership, with untrusted addresses flagged. */
  recordAnswer(node: Member, { membership, displaced }: Result<"inventory">): Membership {
    this.#verified.add(addressKey(node));
    if (!displaced || memberNamed(membership.members, node.name)?.address === node.address) {
      for (const member of membership.members.filter(isCallable)) this.#verified.add(addressKey(member));
      return membership;
    }
    const known = this.annotated();
    const members = membership.members.map((member) => {
      const own = memberNamed(known, member.name);
      return withVerified({ ...member, address: own?.address ?? member.address }, !!own && !own.unverified);
    });
    return { ...membership, members };
  }

  #mayBeCopied(members: readonly MemberRecord[]): boolean {
    const isContradicted = (member: MemberRecord): boolean =>
      !isLost(member) && (memberNamed(this.given, member.name) ?? member).address !== member.address;
    return !this.catalog.location?.isRecorded && members.some(isContradicted);
  }
}
