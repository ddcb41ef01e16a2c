/** How each kind of feed formats its rows, its heartbeats and its end. */
import type { OutgoingHttpHeaders } from "node:http";
import type { Feed } from "@shardfeed/coordinator";
import { EVENT_STREAM_HEADERS, UNBUFFERED_HEADERS } from "../server/reply.js";

/** The members of a feed's last line. Those that are undefined are left out. */
interface Trailer {
  readonly last_seq: string;
  readonly pending: number;
  readonly rollback: Feed["rollback"];
  readonly error: string | undefined;
  readonly reason: string | undefined;
}

/** A format keeps no state, so all the feeds of one kind share it. */
export interface FeedFormat {
  readonly headers: OutgoingHttpHeaders;
  /** With `fromNow`, the request names no position, so a client that repeated it would skip the writes in between. */
  opening(feed: Feed, fromNow: boolean): string;
  row(seq: string | null, row: string, first: boolean, feed: Feed): string;
  readonly heartbeat: string;
  closing(trailer: Trailer): string;
}

/** One JSON object, with the same line breaks as CouchDB's, because some clients read it line by line. */
export const PAGE: FeedFormat = {
  headers: {},
  opening: () => '{"results":[\n',
  row: (_seq, row, first) => (first ? row : `,\n${row}`),
  heartbeat: "\n",
  closing: (trailer) => `\n],\n${JSON.stringify(trailer).slice(1)}\n`,
};

export const LIVE_PAGE: FeedFormat = { ...PAGE, headers: UNBUFFERED_HEADERS };

export const LINES: FeedFormat = {
  headers: UNBUFFERED_HEADERS,
  opening: () => "",
  // Clients take any line without `last_seq` for a row, so a rollback is added to the first row instead.
  row: (_seq, row, first, { rollback }) =>
    first && rollback ? `${row.slice(0, -1)},"rollback":${JSON.stringify(rollback)}}\n` : `${row}\n`,
  heartbeat: "\n",
  closing: (trailer) => `${JSON.stringify(trailer)}\n`,
};

/** Server-sent events. Only rows are `message` events, and everything else has a name of its own. */
export const EVENTS: FeedFormat = {
  headers: EVENT_STREAM_HEADERS,
  opening(feed, fromNow) {
    const { rollback } = feed;
    if (rollback) return namedEvent("rollback", { last_seq: feed.lastSeq(), rollback });
    return fromNow ? namedEvent("start", { last_seq: feed.lastSeq() }) : "";
  },
  row: (seq, row) => (seq === null ? `data: ${row}\n\n` : `data: ${row}\nid: ${seq}\n\n`),
  heartbeat: "event: heartbeat\ndata: \n\n",
  closing: (trailer) => namedEvent(trailer.error ? "aborted" : "end", trailer),
};

function namedEvent(name: string, data: Partial<Trailer>): string {
  return `event: ${name}\ndata: ${JSON.stringify(data)}\nid: ${data.last_seq}\n\n`;
}
