import type { FeedOptions } from "@shardfeed/coordinator";

/** Every row, oldest first, with its token and its winner and no more. */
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
