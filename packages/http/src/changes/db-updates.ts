/** `_db_updates`: the feed of the database of notes, with its rows respelled. */
import { parseNoteId } from "@shardfeed/core";
import { accountOf } from "../server/read-account.js";
import type { Call, Route } from "../server/route.js";
import type { Layout } from "./feed-layouts.js";
import { feedRequestOf } from "./feed-request.js";
import { FeedResponse } from "./feed-response.js";

export const DB_UPDATES_ROUTES: readonly Route[] = [
  { path: "/_db_updates", audience: "admin", methods: { GET: databaseUpdates } },
];

async function databaseUpdates(call: Call): Promise<void> {
  const { updates, feeds } = call.site.service;
  const { feedOptions, delivery } = feedRequestOf(call);
  const notes = await updates.notes();
  const feed = await feeds.open(notes, { ...feedOptions, account: accountOf(call, notes) });
  await new FeedResponse(call, feed, { ...delivery, layout: ofNotes(delivery.layout) }).send();
}

function ofNotes(layout: Layout): Layout {
  return {
    ...layout,
    row(seq, row, first, feed) {
      const { name, type } = parseNoteId((JSON.parse(row) as { id: string }).id);
      return layout.row(seq, JSON.stringify({ db_name: name, type, seq }), first, feed);
    },
  };
}
