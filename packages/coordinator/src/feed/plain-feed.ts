/** The default options of a feed, shared by the feeds of clients and the server's own. */
import type { FeedOptions } from "../service.js";

/** Every row, oldest first, with only its token and its winning revision. */
export const PLAIN_FEED: Omit<FeedOptions, "since" | "live"> = {
  limit: Number.POSITIVE_INFINITY,
  descending: false,
  includeDocs: false,
  attachments: false,
  conflicts: false,
  allLeaves: false,
  seqInterval: 1,
  durableOnly: false,
};
