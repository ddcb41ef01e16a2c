/** `_changes`: from a request to an open feed. */
import { ApiError, parseSince, readJson } from "@shardfeed/core";
import type { FeedOptions } from "../../service.js";
import { readPostedOptions } from "../body.js";
import { FeedResponse, type Patience } from "../feed-response.js";
import type { Options } from "../options.js";
import { type Call, databaseOf, type Route } from "../route.js";

const WAIT_DEFAULT_MS = 60_000;
const WAIT_MAX_MS = 24 * 60 * 60_000;
const HEARTBEAT_MIN_MS = 10;

export const CHANGES_ROUTES: readonly Route[] = [
  { path: "/:db/_changes", audience: "member", methods: { GET: changes, POST: changes } },
];

async function changes(call: Call): Promise<void> {
  const { site, req, options } = call;
  const db = await databaseOf(call);
  // Only filters take anything from the body, but a client should hear that it is malformed.
  readJson(await readPostedOptions(req), "The body", (reader) => reader.members("The body", () => reader.value()));
  const mode = options.choice("feed", ["normal", "longpoll", "continuous", "eventsource"]) ?? "normal";
  const patience = patienceOf(options);
  const feedOptions = feedOptionsOf(options, mode !== "normal");
  if (mode === "continuous" || mode === "eventsource") {
    throw new ApiError("not_implemented", `feed=${mode} is not supported. Use normal or longpoll.`);
  }
  if (options.text("filter")) options.refuse("filter");

  const feed = await site.service.feeds.open(db, feedOptions);
  try {
    const response = new FeedResponse(call, feed);
    await (mode === "longpoll" ? response.sendLongpoll(patience) : response.sendNormal());
  } finally {
    feed.close();
  }
}

function feedOptionsOf(options: Options, live: boolean): FeedOptions {
  return {
    since: parseSince(options.text("since") ?? "0"),
    limit: options.integer("limit", 0) ?? Number.POSITIVE_INFINITY,
    descending: options.flag("descending"),
    includeDocs: options.flag("include_docs"),
    attachments: options.flag("attachments"),
    conflicts: options.flag("conflicts"),
    allLeaves: options.choice("style", ["main_only", "all_docs"]) === "all_docs",
    seqInterval: options.integer("seq_interval", 1) ?? 1,
    durableOnly: options.flag("durable"),
    live,
  };
}

function patienceOf(options: Options): Patience {
  const timeoutMs = options.integer("timeout", 0) ?? WAIT_DEFAULT_MS;
  const heartbeatMs = heartbeatOf(options);
  if (heartbeatMs === 0) return { waitMs: Math.min(timeoutMs, WAIT_MAX_MS), heartbeat: false };
  return { waitMs: Math.min(Math.max(heartbeatMs, HEARTBEAT_MIN_MS), WAIT_MAX_MS), heartbeat: true };
}

/** 0 for none. */
function heartbeatOf(options: Options): number {
  if (!/^(true|false)$/i.test(options.text("heartbeat") ?? "")) return options.integer("heartbeat", 0) ?? 0;
  return options.flag("heartbeat") ? WAIT_DEFAULT_MS : 0;
}
