/** Checks and records an operator's changes to the set of nodes. The mover then moves the copies to match. */
import type { Catalog } from "@shardfeed/catalog";
import type { DatabaseRecord, Member, MemberRecord, MemberState } from "@shardfeed/core";
import { ApiError, countCopies, isLost, LIMITS, memberNamed } from "@shardfeed/core";
import type { ClusterStatus, MemberService, NodeStatus, ReplaceOptions } from "../service.js";
import type { Cluster } from "./cluster.js";
import type { Mover } from "./mover.js";

const CONNECT_TIMEOUT_MS = 3000;

type Records = readonly MemberRecord[];

export class Members implements MemberService {
  constructor(
    private readonly catalog: Catalog,
    private readonly cluster: Cluster,
    private readonly mover: Mover,
  ) {}

  async status(): Promise<ClusterStatus> {
    await this.catalog.refresh();
    const { members, rebalancing } = this.catalog.membership;
    const { busy, moves, waitingFor } = this.mover;
    const copies = countCopies(this.catalog.databases.values());
    const describe = (member: MemberRecord): NodeStatus => {
      const connection = this.cluster.connection(member.name);
      const protocol = connection?.remote.protocol ?? member.protocol;
      const health = { stalled: connection?.stalled ?? false, clock_skew_ms: this.cluster.skewMs(member.name) };
      return { ...member, protocol, live: !!connection, copies: copies.get(member.name) ?? 0, ...health };
    };
    const nodes = members.filter(({ state }) => state !== "removed").map(describe);
    const reports = moves.map((runner) => ({ move: runner.describe(), waitingFor: runner.waitingFor }));
    const [oldest] = reports;
    const status = { nodes, skewMs: this.cluster.skewMs(), rebalancing, busy, moves: reports, move: oldest?.move };
    return { ...status, waitingFor: busy ? (waitingFor ?? oldest?.waitingFor) : undefined };
  }

  async add(member: Member): Promise<void> {
    await this.#change((members) => this.#withAdded(members, member));
    await this.#untilConnected(member.name);
  }

  async retire(name: string, state: "draining" | "leaving"): Promise<void> {
    // Until it has adopted the databases, the catalog cannot tell whether enough nodes would be left.
    await this.cluster.untilAdopted();
    await this.#change((members) => this.#withRetired(members, name, state));
  }

  async replace(name: string, { successor, acceptLoss = false }: ReplaceOptions): Promise<void> {
    await this.cluster.untilAdopted();
    const withGone = (members: Records): Records => {
      if (this.cluster.connection(name))
        throw new ApiError("conflict", `${name} is connected. Remove it instead, so that it hands its copies over.`);
      const after = this.#withRetired(members, name, "gone");
      if (!acceptLoss) this.#checkSurvivors(after, name);
      return after;
    };
    if (successor?.name === name) {
      const advice = "To keep the name, start the node on an empty directory: it then rebuilds itself.";
      throw new ApiError("bad_request", `The successor needs another name. ${advice}`);
    }
    if (successor) {
      // The successor must connect before the moves begin, or they would go to other nodes. It is added only if the
      // replacement will be allowed.
      await this.#change((members) => {
        const after = this.#withAdded(members, successor, name);
        withGone(after);
        return after;
      });
      await this.#untilConnected(successor.name);
    }
    await this.#change(withGone);
  }

  async rebalance(on = true): Promise<void> {
    await this.catalog.updateMembership(({ members }) => ({ members, rebalancing: on }));
  }

  /** The new node may reuse the address of the node that it is `replacing`. */
  #withAdded(members: Records, { name, address }: Member, replacing?: string): Records {
    const known = memberNamed(members, name);
    const clash = members.find(
      (member) => member.address === address && member !== known && member.name !== replacing && !isLost(member),
    );
    if (clash) throw new ApiError("conflict", `${clash.name} already has the address ${address}.`);
    if (known?.state === "gone")
      throw new ApiError("conflict", `${name} is being replaced. Add it again when that is done.`);
    const given = memberNamed(this.cluster.given, name)?.address ?? address;
    if (given !== address) {
      const advice = "Restart it without that flag, or with the new address.";
      throw new ApiError("conflict", `The coordinator was started with --node ${name}=${given}. ${advice}`);
    }
    if (!known && members.length >= LIMITS.nodeNamesMax) {
      const advice = "Use the name of a node that was removed.";
      throw new ApiError("conflict", `A cluster may have ${LIMITS.nodeNamesMax} names of nodes. ${advice}`);
    }
    const added: MemberRecord = { name, address, zone: known?.zone ?? "", state: "active" };
    return known ? members.map((member) => (member === known ? added : member)) : [...members, added];
  }

  #withRetired(members: Records, name: string, state: MemberState): Records {
    const known = members.find((member) => member.name === name && member.state !== "removed");
    if (!known) throw new ApiError("not_found", `There is no node ${name}.`);
    if (known.state === "gone" && state !== "gone") throw new ApiError("conflict", `${name} is being replaced.`);
    this.#checkEnoughNodes(members.filter((member) => member !== known && member.state === "active").length);
    return members.map((member) => (member === known ? { ...member, state } : member));
  }

  #checkEnoughNodes(activeNodes: number): void {
    const copiesOf = (database: DatabaseRecord): number => (database.reshard ?? database).n;
    const tooWide = [...this.catalog.databases.values()].find((database) => copiesOf(database) > activeNodes);
    if (!tooWide && activeNodes > 0) return;
    const keeps = tooWide?.reshard ? "is being resharded to" : "keeps";
    const need = tooWide ? `${tooWide.name} ${keeps} ${copiesOf(tooWide)} copies` : "a cluster needs one";
    throw new ApiError("conflict", `That would leave ${activeNodes} active nodes, and ${need}. Add a node first.`);
  }

  #checkSurvivors(members: Records, name: string): void {
    const lost = new Set(members.filter(isLost).map((member) => member.name));
    const losesAllCopies = (nodes: readonly string[]): boolean =>
      nodes.includes(name) && nodes.every((node) => lost.has(node));
    const affected = [...this.catalog.databases.values()].find(({ placement }) => placement.some(losesAllCopies));
    if (!affected) return;
    const advice = "Restore it from a backup, or go on with accept_loss (--accept-loss).";
    throw new ApiError("conflict", `${name} has the last copy of a range of ${affected.name}. ${advice}`);
  }

  async #untilConnected(name: string): Promise<void> {
    await this.cluster.changes.until(() => !!this.cluster.connection(name), CONNECT_TIMEOUT_MS);
  }

  async #change(change: (members: Records) => Records): Promise<void> {
    await this.catalog.refresh();
    await this.catalog.updateMembership(({ members, rebalancing }) => ({ members: change(members), rebalancing }));
  }
}
