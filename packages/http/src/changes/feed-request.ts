/** Parses the options of a feed that say where it begins, what its rows hold and how it is delivered. */
import type { FeedOptions } from "@shardfeed/coordinator";
import { PLAIN_FEED } from "@shardfeed/coordinator";
import { ApiError, parseSince } from "@shardfeed/core";
import type { Call } from "../server/call.js";
import type { Options } from "../server/options.js";
import { EVENTS, LINES, LIVE_PAGE, PAGE } from "./feed-formats.js";
import type { Delivery } from "./feed-response.js";

const WAIT_DEFAULT_MS = 60_000;
const WAIT_MAX_MS = 24 * 60 * 60_000;
const HEARTBEAT_MIN_MS = 10;
const SEQ_HEARTBEAT_DEFAULT_MS = 10_000;

const KINDS = {
  normal: { until: "caught up", format: PAGE },
  longpoll: { until: "a row", format: LIVE_PAGE },
  continuous: { until: "stopped", format: LINES },
  live: { until: "stopped", format: LINES },
  eventsource: { until: "stopped", format: EVENTS },
} as const;
const KIND_NAMES = Object.keys(KINDS) as (keyof typeof KINDS)[];

/** The options that `_changes` and `_db_updates` share. */
export function parseFeedRequest({ req }: Call, options: Options): { feedOptions: FeedOptions; delivery: Delivery } {
  const kind = options.choice("feed", KIND_NAMES) ?? "normal";
  // An EventSource reconnects to the URL that it began with, so its last event id overrides `since`.
  const since = parseSince(req.get("last-event-id") || options.text("last-event-id") || options.text("since") || "0");
  const timeoutMs = options.integer("timeout", 0) ?? WAIT_DEFAULT_MS;
  const seqHeartbeats = options.flag("heartbeat_seq");
  const snapshots = options.flag("snapshots");
  if (snapshots && KINDS[kind].until !== "stopped") {
    const advice = "A page is consistent when nothing is pending.";
    throw new ApiError("bad_request", `\`snapshots\` needs feed=continuous or feed=eventsource. ${advice}`);
  }
  const heartbeatMs = parseHeartbeatMs(options) || (seqHeartbeats ? SEQ_HEARTBEAT_DEFAULT_MS : 0);
  const heartbeats = heartbeatMs > 0;
  const idleMs = Math.min(heartbeats ? Math.max(heartbeatMs, HEARTBEAT_MIN_MS) : timeoutMs, WAIT_MAX_MS);
  // A normal feed with heartbeats needs the headers of a live one, or a proxy would buffer the heartbeats.
  const { until, format } = kind === "normal" && heartbeats ? { ...KINDS.normal, format: LIVE_PAGE } : KINDS[kind];
  const limit = options.integer("limit", 0) ?? Number.POSITIVE_INFINITY;
  return {
    feedOptions: { ...PLAIN_FEED, since, limit, descending: options.flag("descending"), live: kind !== "normal" },
    delivery: { until, format, fromNow: since === "now", idleMs, heartbeats, seqHeartbeats, snapshots },
  };
}

/** The options that only `_changes` has. */
export function parseRowOptions(options: Options): Partial<FeedOptions> {
  return {
    includeDocs: options.flag("include_docs"),
    attachments: options.flag("attachments"),
    conflicts: options.flag("conflicts"),
    allLeaves: options.choice("style", ["main_only", "all_docs"]) === "all_docs",
    seqInterval: options.integer("seq_interval", 1) ?? 1,
    durableOnly: options.flag("durable"),
    activeOnly: options.flag("active_only"),
    acceptGap: options.flag("accept_gap"),
  };
}

/** The interval between heartbeats, or 0 for none. */
function parseHeartbeatMs(options: Options): number {
  if (!/^(true|false)$/i.test(options.text("heartbeat") ?? "")) return options.integer("heartbeat", 0) ?? 0;
  return options.flag("heartbeat") ? WAIT_DEFAULT_MS : 0;
}
