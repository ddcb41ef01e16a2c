/** The requests with which a coordinator verifies and repairs copies. All of them need `VERIFY_PROTOCOL`. */
import { FINDING_KINDS } from "@shardfeed/core";
import * as v from "valibot";
import { branchId, clock } from "./shapes.js";
import { count, flag, list, nothing, text } from "./validation.js";

/** How far a copy has got, in its entries and in its trims. */
const progress = v.object({ clock, trimmed: clock });

/** The counts of the documents' records so far. They mean something only while the copy is still in `state`. */
const tally = v.object({ state: text, live: count, deleted: count, bodyBytes: count, needingMerge: count });

/** Where a copy's check of itself goes on: at which kind of key, and after which key of that kind. */
const cursor = v.object({ part: count, after: v.optional(text), tally: v.optional(tally) });

export const VERIFY_REQUESTS = {
  /** Hashes the heads among some seqs of a branch, once the copy has got as far as `after`. */
  digest: {
    params: v.object({ copy: text, branch: branchId, first: count, last: count, after: progress, itemized: flag }),
    result: v.object({
      through: count, // Short of `last` if the entries are large, unless `itemized`.
      digest: text,
      heads: count,
      items: list(v.tuple([count, text, text])), // With `itemized`: each head's seq, hash, and the start of its id.
      progress, // Covers every reason that the copy had for leaving an entry out.
    }),
  },
  /** Takes one step in checking a copy's indexes against its log. */
  selfCheck: {
    params: v.object({ copy: text, cursor }),
    result: v.object({
      findings: list(v.object({ kind: v.picklist(FINDING_KINDS), detail: text })),
      unlisted: count, // How many more findings there were.
      next: v.optional(cursor), // Unset at the end.
    }),
  },
  /**
   * Replaces a copy with an empty one, once its peers hold all that it has. `version` is that of the database's record.
   * The copy is given as `name`, because a request with a `copy` is refused if that copy has closed before the answer.
   */
  rebuild: { params: v.object({ name: text, version: count }), result: nothing },
} as const;
