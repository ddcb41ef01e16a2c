/** Counts what requests hold in memory, so that writers who outrun the cluster are turned away instead of queued. */
import type { IncomingMessage } from "node:http";
import { type ReadAccount, ReadBudget } from "@shardfeed/coordinator";
import { ApiError, type Env, LIMITS } from "@shardfeed/core";
import { Turns } from "./turns.js";

/** One coordinator's totals. */
export class Intake {
  bytes = 0;
  writes = 0;
  compressions = 0;
  readonly reads: ReadBudget;
  readonly turns: Turns;

  constructor(readonly env: Env) {
    this.reads = new ReadBudget(env);
    this.turns = new Turns(env);
  }
}

/** One request's share. It lasts until the handler ends, since a write goes on when its client hangs up. */
export class Hold {
  /** What its response holds, which may be for longer. See `accountOf`. */
  account: ReadAccount | undefined;
  #bytes = 0;
  #writing = false;

  constructor(readonly intake: Intake) {}

  /** Small requests have a reserve, so that large ones cannot shut them out. */
  take(bytes: number): void {
    const reserve = this.#bytes + bytes <= LIMITS.smallRequestBytesMax ? LIMITS.heldReserveBytes : 0;
    if (this.intake.bytes + bytes > LIMITS.heldBytesMax + reserve) {
      throw busy(`The requests in progress may hold at most ${LIMITS.heldBytesMax} bytes together.`);
    }
    this.intake.bytes += bytes;
    this.#bytes += bytes;
  }

  beginWrite(): void {
    if (this.#writing) return;
    if (this.intake.writes >= LIMITS.writesMax) throw busy(`At most ${LIMITS.writesMax} writes may be in progress.`);
    this.intake.writes++;
    this.#writing = true;
  }

  release(): void {
    this.intake.bytes -= this.#bytes;
    if (this.#writing) this.intake.writes--;
    this.#bytes = 0;
    this.#writing = false;
  }
}

/** Every request has one: see `messageClassesOf`. */
export function holdOf(req: IncomingMessage): Hold {
  return (req as IncomingMessage & { hold: Hold }).hold;
}

/** Waits for a turn of the event loop, so that requests that arrive in a burst are not all begun in one. */
export function ownTurn(req: IncomingMessage): Promise<void> {
  // The kind is the database with its route, if that is a fixed name. All of its documents are one kind.
  return holdOf(req).intake.turns.next(/^\/[^/?]*(\/_[a-z_]+)?/.exec(req.url ?? "")?.[0] ?? "");
}

function busy(limit: string): ApiError {
  return new ApiError("too_many_requests", `${limit} Nothing of this one was stored: send it again shortly.`);
}
