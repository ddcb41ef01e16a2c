/**
 * The only way from a request to documents and feeds. The `Service` that handlers get has neither, so a new route cannot
 * forget that a member may be held to their channels. The rules are in core's channel-access.ts.
 */
import type { Feed, FeedOptions, Service } from "@shardfeed/coordinator";
import { CHANNEL_ACCESS_PROTOCOL, type Channels, type DatabaseRecord, type User } from "@shardfeed/core";
import { restrictionOf } from "../auth/permissions.js";
import { MemberDocuments, type ReadableDocuments } from "./member-documents.js";

/** The service without anything that reads documents. */
export type UngatedService = Omit<Service, "documents" | "feeds" | "channelFeeds"> & {
  readonly documents: Pick<Service["documents"], "write" | "checkRoom">;
  readonly feeds: Pick<Service["feeds"], "counts">;
};

export interface FeedRequest {
  readonly options: FeedOptions;
  /** The reader wants tokens that know its channels. A restricted reader gets them anyway. */
  readonly backfill: boolean;
  readonly revocations: boolean;
}

export interface GatedFeed {
  readonly feed: Feed;
  /** Call when the user's roles or the database's record may have changed. The feed must be ended if this is false. */
  follow(user: User, db: DatabaseRecord): boolean;
}

/** What decides which documents a request may read. */
interface Access {
  readonly user: User;
  readonly db: DatabaseRecord;
}

export class ReadGate {
  constructor(private readonly service: Service) {}

  /**
   * The documents of `db` as this user may see them. A client decides how slowly it reads an answer, so a member's
   * documents are each judged by what `current` says then. One who is no longer restricted keeps the last channels.
   */
  documents(user: User, db: DatabaseRecord, current: () => Promise<Access>): ReadableDocuments {
    const first = restrictionOf(user, db);
    if (!first) return this.service.documents;
    let known: Access = { user, db };
    let channels: Channels = new Set(first);
    return new MemberDocuments(this.service, user, async () => {
      const now = await current();
      if (now.user !== known.user || now.db !== known.db)
        channels = new Set(restrictionOf(now.user, now.db) ?? channels);
      known = now;
      return channels;
    });
  }

  /** Makes a token of the whole database into one that the user's next feed can backfill from. */
  async tokenFor(user: User, db: DatabaseRecord, token: string): Promise<string> {
    const channels = restrictionOf(user, db);
    return channels ? this.service.channelFeeds.cover(db, token, user.name, channels) : token;
  }

  async openFeed(user: User, db: DatabaseRecord, request: FeedRequest): Promise<GatedFeed> {
    const { feeds, channelFeeds, databases } = this.service;
    const { options, revocations } = request;
    // Every member may read the design documents.
    if (options.filter?.kind === "design") return { feed: await feeds.open(db, options), follow: () => true };
    const reader = { owner: user.name, revocations };
    const channelsOf = (who: User, record: DatabaseRecord): string[] | undefined => {
      const own = restrictionOf(who, record);
      const asked = options.channels && new Set(options.channels);
      return own?.filter((name) => asked?.has(name) ?? true).sort();
    };
    let channels = channelsOf(user, db);
    const isSame = (now: readonly string[] | undefined): boolean => now?.join() === channels?.join();
    const isUnchanged = (who: User, record: DatabaseRecord): boolean => isSame(channelsOf(who, record));
    if (!channels) {
      const opening = needsCoverage(request) ? channelFeeds.open(db, options, reader) : feeds.open(db, options);
      return { feed: await opening, follow: isUnchanged };
    }

    await databases.requireProtocol(CHANNEL_ACCESS_PROTOCOL, "`channel_access`");
    const restricted = { ...options, channels, restricted: true };
    if (options.descending) return { feed: await feeds.open(db, restricted), follow: isUnchanged };
    const feed = await channelFeeds.open(db, restricted, reader);
    const follow = (who: User, record: DatabaseRecord): boolean => {
      const now = channelsOf(who, record);
      if (now && !isSame(now)) feed.setChannels(now);
      channels = now;
      return now !== undefined;
    };
    return { feed, follow };
  }
}

/** A reader who is no longer restricted is due all the rest, and one in the middle of a backfill must finish it. */
function needsCoverage({ options: { since, channels, descending }, backfill, revocations }: FeedRequest): boolean {
  const coverage = typeof since === "object" ? since.coverage : undefined;
  if (descending) return false;
  if (backfill || revocations) return !!channels || !!coverage;
  return !!coverage && (coverage.isRestricted || coverage.layers.length > 1);
}
