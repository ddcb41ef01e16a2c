/** Describes databases, their ranges, channels and tokens, for the routes that report on them. */
import {
  ApiError,
  type Clock,
  copyName,
  type DatabaseRecord,
  encodeToken,
  highestSeq,
  holdersOf,
  isFromLaterSplit,
  isZero,
  join,
  moveOf,
  type RangeToken,
  rangeName,
  type Since,
  type Token,
  tokenFor,
  tokenIdentity,
  ZERO,
} from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";
import { allRanges } from "../all-of.js";
import type { Cluster } from "../cluster/cluster.js";
import type { Router } from "../routing/router.js";
import type { DatabaseInfo, Inspector } from "../service.js";

type Summary = Result<"summary"> & RangeToken;

function listPositions(clock: Clock): object[] {
  return Object.entries(clock).map(([branch, seq]) => ({ branch, seq }));
}

export class ClusterInspector implements Inspector {
  constructor(
    private readonly cluster: Cluster,
    private readonly router: Router,
  ) {}

  async info(db: DatabaseRecord): Promise<DatabaseInfo> {
    const summaries = await this.router.acrossSplits(db, (latest) => this.#summaries(latest));
    const sum = (count: "documents" | "deleted" | "bodyBytes" | "diskBytes" | "passed"): number =>
      summaries.reduce((total, summary) => total + summary[count], 0);
    return {
      documents: sum("documents"),
      deleted: sum("deleted"),
      updateSeq: encodeToken({ passed: sum("passed"), identity: tokenIdentity(db.uuid), ranges: summaries }),
      sizes: { active: sum("bodyBytes"), external: sum("bodyBytes"), file: sum("diskBytes") },
    };
  }

  async ranges(db: DatabaseRecord): Promise<object> {
    const described = db.placement.map(async (_, range) => [
      rangeName(range, db.q),
      await this.#describeRange(db, range),
    ]);
    return { uuid: db.uuid, ranges: Object.fromEntries(await Promise.all(described)) };
  }

  channel(db: DatabaseRecord, channel: string): Promise<object> {
    return this.router.acrossSplits(db, (latest) => this.#describeChannel(latest, channel));
  }

  async #describeChannel(db: DatabaseRecord, channel: string): Promise<object> {
    const describe = async (range: number): Promise<[string, object]> => {
      const answer = await this.router.send({ db, range }, (node, to) => node.call("channel", { ...to, channel }));
      const { clock, trimmed } = answer;
      const description = { seq: highestSeq(clock), positions: listPositions(clock), trimmed: highestSeq(trimmed) };
      return [rangeName(range, db.q), description];
    };
    return { channel, ranges: Object.fromEntries(await allRanges(db, describe)) };
  }

  async describe(db: DatabaseRecord, since: Since): Promise<object> {
    const ranges = await this.router.acrossSplits(db, (latest) => this.#tokenRanges(latest, since));
    return {
      consistent: ranges.every(({ place }) => isZero(place.end)),
      ranges: ranges.map(({ node, place }, range) => ({
        node: db.nodes[node] ?? null,
        range: rangeName(range, ranges.length),
        seq: highestSeq(place.clock),
        positions: listPositions(place.clock),
        ...(!isZero(place.end) && { end: highestSeq(place.end) }),
      })),
    };
  }

  async #tokenRanges(db: DatabaseRecord, since: Since): Promise<Token["ranges"]> {
    if (since === "now") return this.#summaries(db);
    if (since === "zero" || typeof since === "number")
      throw new ApiError("bad_request", "That is no token, and names no node.");
    if (isFromLaterSplit(since, db)) await this.router.confirmUnsplit(db);
    const token = tokenFor(since, db);
    if (!token) throw new ApiError("bad_request", "The sequence token is from another database.");
    return token.ranges;
  }

  #summaries(db: DatabaseRecord): Promise<Summary[]> {
    return allRanges(db, (range) =>
      this.router.send({ db, range }, async (node, to) => ({
        ...(await node.call("summary", to)),
        node: this.router.indexOf(db, node.peer),
      })),
    );
  }

  async #describeRange(db: DatabaseRecord, range: number): Promise<object> {
    const nodes = holdersOf(db, range);
    const isVoter = (node: string): boolean => db.placement[range]?.includes(node) === true;
    const copy = copyName(db, range, false);
    const inspections = nodes.map((node) => this.cluster.connection(node)?.call("inspect", { copy }));
    const answers = await Promise.all(inspections.map((answer) => answer?.catch(() => undefined)));
    const live = nodes.flatMap((node, index) => (answers[index] ? [{ node, ...answers[index] }] : []));
    const highest = (clocks: Clock[]): number => highestSeq(clocks.reduce(join, ZERO));

    const usable = live.filter(({ node, rebuilding }) => isVoter(node) && !rebuilding);
    const isStalled = (node: string): boolean => this.cluster.connection(node)?.stalled === true;
    const owner =
      usable.find(({ node, current }) => current && !isStalled(node)) ??
      usable.find(({ current }) => current) ??
      usable.toSorted((a, b) => highestSeq(b.clock) - highestSeq(a.clock))[0];
    const branches = new Map(live.flatMap(({ branches }) => branches.map((branch) => [branch.uuid, branch] as const)));
    const describeCopy = (node: string, answer: Result<"inspect"> | undefined): object => {
      if (!answer) {
        // For a copy that is down, its peers remember what it last reported.
        const reported = live.flatMap(({ peers }) => peers.flatMap(([peer, clock]) => (peer === node ? [clock] : [])));
        return { live: false, low: null, high: reported.length > 0 ? highest(reported) + 1 : null };
      }
      const seqs = { low: highestSeq(answer.trimmed) + 1, high: highestSeq(answer.clock) + 1 };
      const current = answer.current && !answer.rebuilding;
      return { live: true, ...seqs, current, ...(isStalled(node) && { stalled: true }) };
    };
    const copies = nodes.map((node, index) => {
      const moving = !isVoter(node) && { moving: moveOf(db, range)?.swapped ? "leaving" : "joining" };
      return [node, { ...describeCopy(node, answers[index]), ...moving }];
    });
    return {
      owner: owner?.node ?? null,
      placement: db.placement[range],
      durable: highest(live.map(({ durable }) => durable)),
      stable: live.length > 0 ? Math.min(...live.map(({ stable }) => highestSeq(stable))) : 0,
      failover_log: [...branches.values()]
        .sort((a, b) => b.first - a.first || (a.uuid < b.uuid ? 1 : -1))
        .map(({ uuid, node, first, base }) => ({ uuid, node, seq: first - 1, base })),
      copies: Object.fromEntries(copies),
    };
  }
}
