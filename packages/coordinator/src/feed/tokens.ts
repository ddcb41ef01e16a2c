/** Checks that a token is used with the database that it came from. */
import { type DatabaseRecord, type Since, type Token, tokenIdentity } from "@shardfeed/core";

/** False for a token of any other database, including an earlier one of the same name. */
export function belongsTo(since: Since, db: DatabaseRecord): since is Token {
  return typeof since === "object" && since.identity === tokenIdentity(db.uuid) && since.ranges.length === db.q;
}
