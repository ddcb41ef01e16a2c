/** `_changes`: from a request to an open feed. */

import type { FeedOptions } from "@shardfeed/coordinator";
import type { Gap } from "@shardfeed/core";
import { holdOf, ownTurn } from "../server/intake.js";
import type { Options } from "../server/options.js";
import { accountOf } from "../server/read-account.js";
import { type Call, databaseOf, type Route } from "../server/route.js";
import { readFilter } from "./feed-filter.js";
import { feedRequestOf } from "./feed-request.js";
import { FeedResponse } from "./feed-response.js";
import { rangesAsked } from "./feed-slice.js";

export const CHANGES_ROUTES: readonly Route[] = [
  { path: "/:db/_changes", audience: "member", methods: { GET: changes, POST: changes } },
];

async function changes(call: Call): Promise<void> {
  const { site, options } = call;
  const db = await databaseOf(call);
  const filter = await readFilter(call, db);
  const { feedOptions: plain, delivery } = feedRequestOf(call);
  await ownTurn(call.req);
  const account = accountOf(call, db);
  const feedOptions = { ...plain, ...rowOptionsOf(options), ...filter, ranges: rangesAsked(options, db), account };
  const readGap = (gap: Gap): AsyncIterable<Uint8Array> =>
    site.service.documents.readAttachment(db, gap.id, gap, 0, gap.length, account);

  const feed = await site.service.feeds.open(db, feedOptions);
  // A live feed may last for days, and must not count against writers all that time.
  if (feedOptions.live) holdOf(call.req).release();
  await new FeedResponse(call, feed, feedOptions.attachments ? { ...delivery, readGap } : delivery).send();
}

function rowOptionsOf(options: Options): Partial<FeedOptions> {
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
