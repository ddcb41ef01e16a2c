import type { Catalog } from "@shardfeed/catalog";
import {
  ApiError,
  copyName,
  countCopies,
  type DatabaseRecord,
  highestSeq,
  type Member,
  type MemberRecord,
  type MemberState,
  rangeName,
} from "@shardfeed/core";
import type { Cluster } from "./cluster.js";
import type { Mover } from "./mover.js";
import type { ClusterStatus, MemberService } from "./service.js";

const CONNECT_TIMEOUT_MS = 3000;

/** An operator's changes to the set of nodes. They are recorded at once, and the mover then carries them out. */
export class Members implements MemberService {
  readonly #catalog: Catalog;
  readonly #cluster: Cluster;
  readonly #mover: Mover;

  constructor(catalog: Catalog, cluster: Cluster, mover: Mover) {
    this.#catalog = catalog;
    this.#cluster = cluster;
    this.#mover = mover;
  }

  async status(): Promise<ClusterStatus> {
    await this.#catalog.refresh();
    const { members, rebalancing } = this.#catalog.membership;
    const { busy, moving, waitingFor } = this.#mover;
    const copies = countCopies(this.#catalog.databases.values());
    const nodes = members
      .filter(({ state }) => state !== "removed")
      .map((member) => ({
        ...member,
        live: !!this.#cluster.connection(member.name),
        copies: copies.get(member.name) ?? 0,
      }));
    return {
      nodes,
      rebalancing,
      busy,
      move: moving && (await this.#progress(moving)),
      waitingFor: busy ? waitingFor : undefined,
    };
  }

  async add({ name, address }: Member): Promise<void> {
    await this.#change((members) => {
      const known = members.find((member) => member.name === name);
      const neighbour = members.find(
        (member) =>
          member !== known && member.address === address && member.state !== "removed" && member.state !== "gone",
      );
      if (neighbour) throw new ApiError("conflict", `${neighbour.name} already has the address ${address}.`);
      if (known?.state === "gone")
        throw new ApiError("conflict", `${name} is being replaced. Add it again when that is done.`);
      const added: MemberRecord = { name, address, zone: known?.zone ?? "", state: "active" };
      return known ? members.map((member) => (member === known ? added : member)) : [...members, added];
    });
    await this.#cluster.changes.until(() => !!this.#cluster.connection(name), CONNECT_TIMEOUT_MS);
  }

  async retire(name: string, state: "draining" | "leaving" | "gone"): Promise<void> {
    if (state === "gone" && this.#cluster.connection(name)) {
      throw new ApiError("conflict", `${name} is connected. Remove it instead, so that it hands its copies over.`);
    }
    await this.#change((members) => {
      const known = members.find((member) => member.name === name && member.state !== "removed");
      if (!known) throw new ApiError("not_found", "There is no such node.");
      if (known.state === "gone" && state !== "gone") throw new ApiError("conflict", `${name} is being replaced.`);
      this.#checkRoom(members.filter((member) => member !== known && member.state === "active").length);
      return members.map((member) => (member === known ? { ...member, state: state satisfies MemberState } : member));
    });
  }

  async rebalance(): Promise<void> {
    await this.#catalog.updateMembership(({ members }) => ({ members, rebalancing: true }));
  }

  #checkRoom(activeNodes: number): void {
    const tooWide = [...this.#catalog.databases.values()].find(({ n }) => n > activeNodes);
    if (!tooWide && activeNodes > 0) return;
    const need = tooWide ? `${tooWide.name} keeps ${tooWide.n} copies` : "a cluster needs one";
    throw new ApiError("conflict", `That would leave ${activeNodes} active nodes, and ${need}. Add a node first.`);
  }

  async #change(change: (members: readonly MemberRecord[]) => readonly MemberRecord[]): Promise<void> {
    await this.#catalog.refresh();
    await this.#catalog.updateMembership(({ members, rebalancing }) => ({ members: change(members), rebalancing }));
  }

  async #progress({ name, uuid, q, placement, move }: DatabaseRecord): Promise<ClusterStatus["move"]> {
    if (!move) return undefined;
    const { range, from, to, swapped } = move;
    const seqOn = async (node: string): Promise<number> => {
      const answer = await this.#cluster
        .connection(node)
        ?.call("inspect", { copy: copyName(uuid, range, false) })
        .catch(() => undefined);
      return highestSeq(answer?.clock ?? {});
    };
    const [seq = 0, ...others] = await Promise.all([to, ...(placement[range] ?? [])].map(seqOn));
    const phase = swapped ? "handing over" : "copying";
    return { database: name, range: rangeName(range, q), from, to, phase, seq, of: Math.max(seq, ...others) };
  }
}
