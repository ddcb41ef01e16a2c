import {
  ApiError,
  type Clock,
  copyName,
  type DatabaseRecord,
  encodeToken,
  highestSeq,
  holdersOf,
  identityOf,
  isZero,
  join,
  moveOf,
  type RangeToken,
  rangeName,
  type Since,
  type Token,
  ZERO,
} from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import type { Cluster } from "../cluster/cluster.js";
import { belongsTo } from "../feed/tokens.js";
import type { Router } from "../routing/router.js";
import type { DatabaseInfo, Inspector } from "../service.js";

type Summary = Result<"summary"> & RangeToken;

function positionsOf(clock: Clock): object[] {
  return Object.entries(clock).map(([branch, seq]) => ({ branch, seq }));
}

/** Describes databases, their ranges and their tokens. */
export class ClusterInspector implements Inspector {
  readonly #cluster: Cluster;
  readonly #router: Router;

  constructor(cluster: Cluster, router: Router) {
    this.#cluster = cluster;
    this.#router = router;
  }

  async info(db: DatabaseRecord): Promise<DatabaseInfo> {
    const summaries = await this.#summaries(db);
    const sum = (count: "documents" | "deleted" | "bodyBytes" | "diskBytes" | "passed"): number =>
      summaries.reduce((total, summary) => total + summary[count], 0);
    return {
      documents: sum("documents"),
      deleted: sum("deleted"),
      updateSeq: encodeToken({ passed: sum("passed"), identity: identityOf(db.uuid), ranges: summaries }),
      sizes: { active: sum("bodyBytes"), external: sum("bodyBytes"), file: sum("diskBytes") },
    };
  }

  async ranges(db: DatabaseRecord): Promise<object> {
    const described = db.placement.map(async (_, range) => [rangeName(range, db.q), await this.#range(db, range)]);
    return { ranges: Object.fromEntries(await Promise.all(described)) };
  }

  async channel(db: DatabaseRecord, channel: string): Promise<object> {
    const describe = async (_: unknown, range: number): Promise<[string, object]> => {
      const { clock, trimmed } = await this.#router.send({ db, range }, (node, to) =>
        node.call("channel", { ...to, channel }),
      );
      return [
        rangeName(range, db.q),
        { seq: highestSeq(clock), positions: positionsOf(clock), trimmed: highestSeq(trimmed) },
      ];
    };
    return { channel, ranges: Object.fromEntries(await allOf(db.placement.map(describe))) };
  }

  async describe(db: DatabaseRecord, since: Since): Promise<object> {
    const ranges = await this.#rangesOf(db, since);
    return {
      consistent: ranges.every(({ place }) => isZero(place.end)),
      ranges: ranges.map(({ node, place }, range) => ({
        node: db.nodes[node] ?? null,
        range: rangeName(range, db.q),
        seq: highestSeq(place.clock),
        positions: positionsOf(place.clock),
        ...(!isZero(place.end) && { end: highestSeq(place.end) }),
      })),
    };
  }

  async #rangesOf(db: DatabaseRecord, since: Since): Promise<Token["ranges"]> {
    if (since === "now") return this.#summaries(db);
    if (since === "zero" || typeof since === "number")
      throw new ApiError("bad_request", "That is no token, and names no node.");
    if (!belongsTo(since, db)) throw new ApiError("bad_request", "The sequence token is from another database.");
    return since.ranges;
  }

  #summaries(db: DatabaseRecord): Promise<Summary[]> {
    const summarise = (_: unknown, range: number): Promise<Summary> =>
      this.#router.send({ db, range }, async (node, to) => ({
        ...(await node.call("summary", to)),
        node: this.#router.indexOf(db, node.peer),
      }));
    return allOf(db.placement.map(summarise));
  }

  async #range(db: DatabaseRecord, range: number): Promise<object> {
    const nodes = holdersOf(db, range);
    const isVoter = (node: string): boolean => db.placement[range]?.includes(node) === true;
    const copy = copyName(db.uuid, range, false);
    const ask = (node: string): Promise<Result<"inspect"> | undefined> | undefined =>
      this.#cluster
        .connection(node)
        ?.call("inspect", { copy })
        .catch(() => undefined);
    const answers = await Promise.all(nodes.map(ask));
    const live = nodes.flatMap((node, index) => (answers[index] ? [{ node, ...answers[index] }] : []));
    const highest = (clocks: Clock[]): number => highestSeq(clocks.reduce(join, ZERO));

    const usable = live.filter(({ node, rebuilding }) => isVoter(node) && !rebuilding);
    const isStalled = (node: string): boolean => this.#cluster.connection(node)?.stalled === true;
    const owner =
      usable.find(({ node, current }) => current && !isStalled(node)) ??
      usable.find(({ current }) => current) ??
      usable.toSorted((a, b) => highestSeq(b.clock) - highestSeq(a.clock))[0];
    const branches = new Map(live.flatMap(({ branches }) => branches.map((branch) => [branch.uuid, branch] as const)));
    const copies = nodes.map((node, index) => {
      const answer = answers[index];
      const moving = !isVoter(node) && { moving: moveOf(db, range)?.swapped ? "leaving" : "joining" };
      const lastHeld = live.flatMap(({ peers }) => peers.flatMap(([peer, clock]) => (peer === node ? [clock] : [])));
      if (!answer)
        return [node, { live: false, low: null, high: lastHeld.length > 0 ? highest(lastHeld) + 1 : null, ...moving }];
      const { trimmed, clock, current, rebuilding } = answer;
      return [
        node,
        {
          live: true,
          low: highestSeq(trimmed) + 1,
          high: highestSeq(clock) + 1,
          current: current && !rebuilding,
          ...(isStalled(node) && { stalled: true }),
          ...moving,
        },
      ];
    });
    return {
      owner: owner?.node ?? null,
      durable: highest(live.map(({ durable }) => durable)),
      stable: live.length > 0 ? Math.min(...live.map(({ stable }) => highestSeq(stable))) : 0,
      failover_log: [...branches.values()]
        .sort((a, b) => b.first - a.first || (a.uuid < b.uuid ? 1 : -1))
        .map(({ uuid, node, first, base }) => ({ uuid, node, seq: first - 1, base })),
      copies: Object.fromEntries(copies),
    };
  }
}
