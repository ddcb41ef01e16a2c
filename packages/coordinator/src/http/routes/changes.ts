/** `_changes`: from a request to an open feed. */
import { readJson } from "@shardfeed/core";
import type { FeedOptions } from "../../service.js";
import { readPostedOptions } from "../body.js";
import { feedRequestOf } from "../feed-request.js";
import { FeedResponse } from "../feed-response.js";
import type { Options } from "../options.js";
import { type Call, databaseOf, type Route } from "../route.js";

export const CHANGES_ROUTES: readonly Route[] = [
  { path: "/:db/_changes", audience: "member", methods: { GET: changes, POST: changes } },
];

async function changes(call: Call): Promise<void> {
  const { site, req, options } = call;
  const db = await databaseOf(call);
  // Only filters take anything from the body, but a client should hear that it is malformed.
  readJson(await readPostedOptions(req), "The body", (reader) => reader.members("The body", () => reader.value()));
  const { feedOptions: plain, delivery } = feedRequestOf(call);
  const feedOptions = { ...plain, ...rowOptionsOf(options) };
  if (options.text("filter")) options.refuse("filter");

  const feed = await site.service.feeds.open(db, feedOptions);
  await new FeedResponse(call, feed, delivery).send();
}

function rowOptionsOf(options: Options): Partial<FeedOptions> {
  return {
    includeDocs: options.flag("include_docs"),
    attachments: options.flag("attachments"),
    conflicts: options.flag("conflicts"),
    allLeaves: options.choice("style", ["main_only", "all_docs"]) === "all_docs",
    seqInterval: options.integer("seq_interval", 1) ?? 1,
    durableOnly: options.flag("durable"),
  };
}
