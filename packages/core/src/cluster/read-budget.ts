/** The rule by which the open responses of a coordinator share its memory. */
import { LIMITS } from "../limits.js";

/** What bytes are wanted for: to read ahead, for the next row, or to finish a row that has been begun. */
export type ReadNeed = "ahead" | "next" | "finish";

/** The bytes held by all responses, by those to one user from one database, and by the one that asks. */
export interface ReadHoldings {
  readonly all: number;
  readonly group: number;
  readonly own: number;
}

/** How much a group may hold, as a multiple of what is still free. So it never takes all, and yields as others come. */
const SHARE_OF_FREE = { ahead: 1 / 3, next: 1, finish: 2, small: 4, holding: 8 };
/** A long answer must leave room behind it, so that shorter ones of its own group still fit. */
const MARGIN = { ahead: 1, next: 4, finish: 1, small: 1, holding: 1 };

export function hasReadRoom({ all, group, own }: ReadHoldings, bytes: number, need: ReadNeed): boolean {
  // A response that holds rows can give them up only by finishing them, so it may go further than any that would join it.
  const large = need === "finish" && own > 0 ? "holding" : need;
  const kind = own + bytes <= LIMITS.smallReadBytesMax ? "small" : large;
  // With this ceiling even the longest answer fits once the others have gone.
  const wanted = Math.min(MARGIN[kind] * bytes, LIMITS.readBytesMax / 3);
  return group + wanted <= SHARE_OF_FREE[kind] * (LIMITS.readBytesMax - all);
}
