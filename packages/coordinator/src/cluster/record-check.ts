/** Lets the caller of a change to a database's record have the last word, as when it must check a user's rights. */
import type { DatabaseRecord } from "@shardfeed/core";

/** Is given the record that a compare-and-swap replaces, and throws to refuse the change. */
export type RecordCheck = (current: DatabaseRecord) => void;
