/** How each kind of feed spells its rows, its heartbeats and its end. */
import type { OutgoingHttpHeaders } from "node:http";
import type { Feed } from "@shardfeed/coordinator";

/** The members of a feed's last line. Those that are undefined are left out. */
export interface Ending {
  readonly last_seq: string;
  readonly pending: number;
  readonly rollback: Feed["rollback"];
  readonly error: string | undefined;
  readonly reason: string | undefined;
}

/** Keeps no state, so that all the feeds of a kind share one. */
export interface Layout {
  readonly headers: OutgoingHttpHeaders;
  /** `fromNow`: the request names no position, so repeating it would skip whatever was written meanwhile. */
  opening(feed: Feed, fromNow: boolean): string;
  row(seq: string | null, row: string, first: boolean, feed: Feed): string;
  readonly heartbeat: string;
  closing(ending: Ending): string;
}

/** Keeps nginx from holding text back, and other proxies from compressing it. */
const UNBUFFERED = { "X-Accel-Buffering": "no", "Cache-Control": "no-cache, no-transform" };

/** One JSON object in CouchDB's lines, which some clients read instead of the JSON. */
export const PAGE: Layout = {
  headers: {},
  opening: () => '{"results":[\n',
  row: (_seq, row, first) => (first ? row : `,\n${row}`),
  heartbeat: "\n",
  closing: (ending) => `\n],\n${JSON.stringify(ending).slice(1)}\n`,
};

export const LIVE_PAGE: Layout = { ...PAGE, headers: UNBUFFERED };

export const LINES: Layout = {
  headers: UNBUFFERED,
  opening: () => "",
  // Clients take any line without `last_seq` for a row, so a rollback has no line of its own.
  row: (_seq, row, first, { rollback }) =>
    first && rollback ? `${row.slice(0, -1)},"rollback":${JSON.stringify(rollback)}}\n` : `${row}\n`,
  heartbeat: "\n",
  closing: (ending) => `${JSON.stringify(ending)}\n`,
};

/** Only rows are `message` events. */
export const EVENTS: Layout = {
  headers: { ...UNBUFFERED, "Content-Type": "text/event-stream" },
  opening(feed, fromNow) {
    const { rollback } = feed;
    if (rollback) return namedEvent("rollback", { last_seq: feed.lastSeq(), rollback });
    return fromNow ? namedEvent("start", { last_seq: feed.lastSeq() }) : "";
  },
  row: (seq, row) => (seq === null ? `data: ${row}\n\n` : `data: ${row}\nid: ${seq}\n\n`),
  heartbeat: "event: heartbeat\ndata: \n\n",
  closing: (ending) => namedEvent(ending.error ? "aborted" : "end", ending),
};

function namedEvent(name: string, data: Partial<Ending>): string {
  return `event: ${name}\ndata: ${JSON.stringify(data)}\nid: ${data.last_seq}\n\n`;
}
