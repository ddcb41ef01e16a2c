/** What verification reads with. It expects damage, which stops the node if `EntryLog` meets it, and it takes turns. */
import { decodeRow, type Position, yieldToEventLoop } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";

/** A turn of the event loop reads about this much, or one entry if that is larger. */
const TURN_BYTES = 256 * 1024;
/** A request reads about this much. */
const STEP_BYTES = 16 * 1024 * 1024;
/** A look-up takes about as long as reading this much more. */
export const LOOK_UP_BYTES = 1024;

/** Counts what one request has read. */
export class Pacer {
  #bytes = 0;
  #yieldedAt = 0;

  constructor(private readonly copy: Pick<Copy, "replica" | "storage">) {}

  get isSpent(): boolean {
    return this.#bytes >= STEP_BYTES;
  }

  get isTurnOver(): boolean {
    return this.#bytes - this.#yieldedAt >= TURN_BYTES;
  }

  charge(bytes: number): void {
    this.#bytes += LOOK_UP_BYTES + bytes;
  }

  async nextTurn(): Promise<void> {
    this.#yieldedAt = this.#bytes;
    await yieldToEventLoop(this.copy.replica.env);
    this.copy.storage.assertOpen();
  }
}

/** All that is stored of an entry, which may be malformed or lack its second part. */
export function readStored({ storage }: Pick<Copy, "storage">, position: Position, pacer: Pacer): string | undefined {
  let text = storage.get(storage.keys.entry(...position));
  if (text !== undefined && decodeRow(text).length === text.length)
    text += storage.get(storage.keys.entryRest(...position)) ?? "";
  pacer.charge(text?.length ?? 0);
  return text;
}
