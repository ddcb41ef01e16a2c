/** The options that `_changes` and `_db_updates` share: where to begin, and how to deliver. */

import type { FeedOptions } from "@shardfeed/coordinator";
import { ApiError, parseSince } from "@shardfeed/core";
import type { Options } from "../server/options.js";
import type { Call } from "../server/route.js";
import { EVENTS, LINES, LIVE_PAGE, PAGE } from "./feed-layouts.js";
import type { Delivery } from "./feed-response.js";
import { PLAIN_FEED } from "./plain-feed.js";

const WAIT_DEFAULT_MS = 60_000;
const WAIT_MAX_MS = 24 * 60 * 60_000;
const HEARTBEAT_MIN_MS = 10;
const SEQ_HEARTBEAT_DEFAULT_MS = 10_000;

const KINDS = {
  normal: { until: "caught up", layout: PAGE },
  longpoll: { until: "a row", layout: LIVE_PAGE },
  continuous: { until: "stopped", layout: LINES },
  live: { until: "stopped", layout: LINES },
  eventsource: { until: "stopped", layout: EVENTS },
} as const;
const KIND_NAMES = Object.keys(KINDS) as (keyof typeof KINDS)[];

export interface FeedRequest {
  /** For plain rows. */
  readonly feedOptions: FeedOptions;
  readonly delivery: Delivery;
}

export function feedRequestOf({ req, options }: Call): FeedRequest {
  const kind = options.choice("feed", KIND_NAMES) ?? "normal";
  // An EventSource reconnects to the URL that it began with, so its last id overrules `since`.
  const since = parseSince(req.get("last-event-id") || options.text("last-event-id") || options.text("since") || "0");
  const timeoutMs = options.integer("timeout", 0) ?? WAIT_DEFAULT_MS;
  const seqBeats = options.flag("heartbeat_seq");
  const snapshots = options.flag("snapshots");
  if (snapshots && KINDS[kind].until !== "stopped") {
    throw new ApiError(
      "bad_request",
      "`snapshots` needs feed=continuous or feed=eventsource. A page is consistent when nothing is pending.",
    );
  }
  const heartbeatMs = heartbeatOf(options) || (seqBeats ? SEQ_HEARTBEAT_DEFAULT_MS : 0);
  const beats = heartbeatMs > 0;
  const quietMs = Math.min(beats ? Math.max(heartbeatMs, HEARTBEAT_MIN_MS) : timeoutMs, WAIT_MAX_MS);
  // Heartbeats are of no use in a buffer.
  const { until, layout } = kind === "normal" && beats ? { ...KINDS.normal, layout: LIVE_PAGE } : KINDS[kind];
  return {
    feedOptions: {
      ...PLAIN_FEED,
      since,
      limit: options.integer("limit", 0) ?? Number.POSITIVE_INFINITY,
      descending: options.flag("descending"),
      live: kind !== "normal",
    },
    delivery: { until, layout, fromNow: since === "now", quietMs, beats, seqBeats, snapshots },
  };
}

/** 0 for none. */
function heartbeatOf(options: Options): number {
  if (!/^(true|false)$/i.test(options.text("heartbeat") ?? "")) return options.integer("heartbeat", 0) ?? 0;
  return options.flag("heartbeat") ? WAIT_DEFAULT_MS : 0;
}
