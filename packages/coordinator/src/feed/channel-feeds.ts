/**
 * Opens feeds whose tokens know which channels they have covered. Such a feed is made of *stages*. Each is an ordinary
 * feed, and reads one layer of the token (see core's coverage.ts).
 */
import type { Coverage, DatabaseRecord, Env, Layer, Token } from "@shardfeed/core";
import {
  ALL_CHANNELS,
  CHANNEL_ACCESS_PROTOCOL,
  channelsBeyond,
  decodeToken,
  encodeCoverage,
  encodeToken,
  isFromLaterSplit,
  isZero,
  LIMITS,
  tokenFor,
  widenToken,
} from "@shardfeed/core";
import type { Cluster } from "../cluster/cluster.js";
import type { Router } from "../routing/router.js";
import type { FeedOptions } from "../service.js";
import type { ChannelSets } from "./channel-sets.js";
import type { ChannelFeed, ChannelFeedService, ChannelReader } from "./feed-service.js";
import type { Feeds } from "./feeds.js";
import type { MergedFeed } from "./merged-feed.js";
import { type Stage, StagedFeed } from "./staged-feed.js";

interface Parts {
  readonly feeds: Pick<Feeds, "open">;
  readonly sets: ChannelSets;
  readonly router: Pick<Router, "acrossSplits" | "confirmUnsplit">;
  readonly cluster: Pick<Cluster, "requireProtocol">;
  readonly env: Env;
}

/** A token of a later layer is about as long as the first, and longer in the middle of a snapshot. */
const LAYER_GROWTH = 3;

export class ChannelFeeds implements ChannelFeedService {
  constructor(private readonly parts: Parts) {}

  async open(db: DatabaseRecord, options: FeedOptions, reader: ChannelReader): Promise<ChannelFeed> {
    await this.parts.cluster.requireProtocol(CHANNEL_ACCESS_PROTOCOL, "A feed that backfills channels");
    const openStage = (asked: FeedOptions): Promise<Stage> => this.#openStage(db, asked, reader);
    return new StagedFeed(await openStage(options), options, openStage, this.parts.env);
  }

  async cover(db: DatabaseRecord, token: string, owner: string | null, channels: readonly string[]): Promise<string> {
    const set = await this.parts.sets.save(db, owner, channels);
    return encodeCoverage({ layers: [{ set, token }], isRestricted: true, hasLeftovers: false });
  }

  async #openStage(db: DatabaseRecord, options: FeedOptions, reader: ChannelReader): Promise<Stage> {
    const { since, channels = [ALL_CHANNELS], restricted: isRestricted = false } = options;
    const set = await this.parts.sets.save(db, reader.owner, channels);
    const given = typeof since === "object" ? since.coverage : undefined;
    const open = async (
      asked: Partial<FeedOptions>,
      earlier: readonly Layer[] = [],
      hasLeftovers = false,
    ): Promise<Stage> => {
      const feed = await this.parts.feeds.open(db, { ...options, ...asked });
      return stageOf(feed, set, { layers: earlier, isRestricted, hasLeftovers });
    };
    // Any token of another database is rolled back to zero, and its reader is told.
    const startAgain = (): Promise<Stage> => open({ since: "foreign" }, [], true);
    if (!given) return open({});

    const layers = isCaughtUp(given.layers) ? [merged(given.layers)] : given.layers;
    const resumed = layers.at(-1)?.set === set ? layers.at(-1) : undefined;
    const earlier = resumed ? layers.slice(0, -1) : layers;
    const from = resumed ? decodeToken(resumed.token) : "zero";
    if (earlier.length === 0) return open({ since: from }, [], given.hasLeftovers);

    const held = await this.#heldBy(db, earlier, reader, isRestricted);
    if (!held) return startAgain();
    const now = new Set(channels);
    const lost = held.flatMap((layer) => channelsBeyond(layer.channels, now));
    // To revoke all other channels would be to name every document in the database.
    if (reader.revocations && lost.includes(ALL_CHANNELS)) return startAgain();
    const hasLeftovers = given.hasLeftovers || (lost.length > 0 && !reader.revocations);
    const change = { held, revocations: reader.revocations, hasLeftovers };
    const stage = await open({ since: from, change }, earlier, hasLeftovers);
    if (!stage.feed.rollback) return stage;
    stage.feed.abandon();
    return startAgain();
  }

  /** Undefined if the layers cannot be resumed exactly, as when one of their sets is gone. */
  async #heldBy(
    db: DatabaseRecord,
    layers: readonly Layer[],
    { owner }: ChannelReader,
    isRestricted: boolean,
  ): Promise<{ channels: readonly string[]; token: Token }[] | undefined> {
    const lengths = layers.map(({ token }) => token.length);
    const length = lengths.reduce((sum, each) => sum + each, LAYER_GROWTH * (lengths[0] as number));
    if (layers.length >= LIMITS.tokenLayersMax || length > LIMITS.tokenLengthMax) return undefined;
    const held = [];
    for (const layer of layers) {
      const [set, token] = [await this.parts.sets.load(db, layer.set), decodeToken(layer.token)];
      // Another user's set would let a member list the documents of that user's channels, as revoked ones.
      if (!set || (isRestricted && set.owner !== owner) || !(await this.#isOf(db, token))) return undefined;
      held.push({ channels: set.names, token });
    }
    return held;
  }

  #isOf(known: DatabaseRecord, token: Token): Promise<boolean> {
    return this.parts.router.acrossSplits(known, async (db) => {
      if (isFromLaterSplit(token, db)) await this.parts.router.confirmUnsplit(db);
      return tokenFor(token, db) !== undefined;
    });
  }
}

function stageOf(feed: MergedFeed, set: string, coverage: Coverage): Stage {
  const isChanging = coverage.layers.length > 0;
  const cover = (token: string): string => {
    const layers = [...coverage.layers, { set, token }];
    return encodeCoverage({ ...coverage, layers: isChanging && feed.consistent ? [merged(layers)] : layers });
  };
  return { feed, isChanging, cover };
}

/** A copy gives a later layer an `end` that lies beyond the earlier ones, so one that has no `end` has passed them. */
function isCaughtUp(layers: readonly Layer[]): boolean {
  const last = layers.at(-1) as Layer;
  return layers.length > 1 && decodeToken(last.token).ranges.every(({ place }) => isZero(place.end));
}

/** The last layer in place of them all. A range that the feed does not read keeps the place that it had in the first. */
function merged(layers: readonly Layer[]): Layer {
  const { set, token } = layers.at(-1) as Layer;
  const [first, last] = [decodeToken((layers[0] as Layer).token), decodeToken(token)];
  const q = last.ranges.length;
  const before = q % first.ranges.length === 0 ? widenToken(first, q).ranges : [];
  const ranges = last.ranges.map((range, index) => (isZero(range.place.clock) ? (before[index] ?? range) : range));
  return { set, token: encodeToken({ ...last, ranges, passed: Math.max(first.passed, last.passed) }) };
}
