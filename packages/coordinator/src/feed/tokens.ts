import { type DatabaseRecord, identityOf, type Since, type Token } from "@shardfeed/core";

/** Whether `since` is a token that this database gave out, rather than one of the same name or any other. */
export function belongsTo(since: Since, db: DatabaseRecord): since is Token {
  return typeof since === "object" && since.identity === identityOf(db.uuid) && since.ranges.length === db.q;
}
