/**
 * Makes the last row of each document count when `load` reads a feed, which may hold a document several times and
 * then delete it. For that it remembers the revision that it stored for each id.
 */
import { OperatorError } from "@shardfeed/core";
import type { Prepared, Rules } from "./record.js";

const DOCUMENTS_MAX = 10_000_000;

export class FeedReplay {
  readonly #revs = new Map<string, string>();

  constructor(private readonly revs: Rules["revs"]) {}

  /** `nothing` is the deletion of a document that was never loaded. `repeated` is a row that would be a conflict. */
  next<Item extends Prepared>(item: Item): Item | "nothing" | "repeated" {
    const rev = this.#revs.get(item.edit.id);
    if (this.revs !== "discard") return rev === undefined || rev === item.edit.rev ? item : "repeated";
    if (!rev) return item.edit.deleted ? "nothing" : item;
    return { ...item, json: `{"_rev":${JSON.stringify(rev)},${item.json.slice(1)}` };
  }

  stored(id: string, rev: string): void {
    // A copy, because the id is a slice that would keep its whole record in memory.
    this.#revs.set(Buffer.from(id).toString(), Buffer.from(rev).toString());
    if (this.#revs.size > DOCUMENTS_MAX)
      throw new OperatorError(`A feed may have at most ${DOCUMENTS_MAX} documents. Use \`shardfeed dump\` instead.`);
  }
}
