/** The rule by which the open responses of a coordinator share its memory. */
import { LIMITS } from "../limits.js";

/** Why a response wants memory: to read ahead, for its next row, or to finish a row that it has begun to send. */
export type ReadNeed = "ahead" | "next" | "finish";

/** The bytes held by all responses, by the asker's group (one user reading one database), and by the asker itself. */
export interface ReadHoldings {
  readonly all: number;
  readonly group: number;
  readonly own: number;
}

/** How much a group may hold, as a multiple of the free bytes. No group can take all, and shares shrink under load. */
const SHARE_OF_FREE = { ahead: 1 / 3, next: 1, finish: 2, small: 4, holding: 8 };
/** A request counts as this multiple of its size, so that a long answer leaves room for shorter ones of its group. */
const MARGIN = { ahead: 1, next: 4, finish: 1, small: 1, holding: 1 };

export function hasReadRoom({ all, group, own }: ReadHoldings, bytes: number, need: ReadNeed): boolean {
  // A response that holds rows can free them only by finishing, so it gets a larger share than a newcomer does.
  const large = need === "finish" && own > 0 ? "holding" : need;
  const kind = own + bytes <= LIMITS.smallReadBytesMax ? "small" : large;
  // The cap ensures that even the longest answer fits once the other responses have ended.
  const wanted = Math.min(MARGIN[kind] * bytes, LIMITS.readBytesMax / 3);
  return group + wanted <= SHARE_OF_FREE[kind] * (LIMITS.readBytesMax - all);
}
