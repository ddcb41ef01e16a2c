/** The handlers of `_changes` and `_db_updates`. Each parses its request, opens a feed and hands it to a response. */
import { type Gap, parseDbEventId } from "@shardfeed/core";
import { type Call, databaseOf, documentsOf } from "../server/call.js";
import { reservationOf, responseAccount, waitForTurn } from "../server/intake.js";
import { readFilter } from "./feed-filter.js";
import type { FeedFormat } from "./feed-formats.js";
import { optionsOfFeed } from "./feed-options.js";
import { parseFeedRequest, parseRowOptions } from "./feed-request.js";
import { FeedResponse } from "./feed-response.js";
import { parseRanges } from "./feed-slice.js";

export async function changes(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const filter = await readFilter(call, db);
  const options = optionsOfFeed(call.options, filter.filter?.kind === "script" ? filter.filter.script : undefined, db);
  const { feedOptions: common, delivery } = parseFeedRequest(call, options);
  await waitForTurn(call.req);
  const account = responseAccount(call, db);
  const rows = parseRowOptions(options);
  const feedOptions = { ...common, ...rows, ...filter, ranges: parseRanges(options, db), account };
  const readGap = (gap: Gap): AsyncIterable<Uint8Array> =>
    documentsOf(call, db).readAttachment(db, gap.id, gap, 0, gap.length, account);

  const request = {
    options: feedOptions,
    backfill: options.flag("backfill"),
    revocations: options.flag("revocations"),
  };
  const feed = await call.server.gate.openFeed(call.user, call.db ?? db, request);
  // A live feed may last for days, and its request body must not count against the writers' memory all that time.
  if (feedOptions.live) reservationOf(call.req).release();
  await new FeedResponse(call, feed, feedOptions.attachments ? { ...delivery, readGap } : delivery).send();
}

/** `_db_updates` is the feed of a hidden database, whose document ids each name a database and a type of update. */
export async function databaseUpdates(call: Call): Promise<void> {
  const { service, gate } = call.server;
  const { feedOptions, delivery } = parseFeedRequest(call, call.options);
  const db = await service.updates.eventsDatabase();
  const options = { ...feedOptions, account: responseAccount(call, db) };
  const gated = await gate.openFeed(call.user, db, { options, backfill: false, revocations: false });
  const row: FeedFormat["row"] = (seq, change, isFirst) => {
    const { name, type } = parseDbEventId((JSON.parse(change) as { id: string }).id);
    return delivery.format.row(seq, JSON.stringify({ db_name: name, type, seq }), isFirst, gated.feed);
  };
  await new FeedResponse(call, gated, { ...delivery, format: { ...delivery.format, row } }).send();
}
