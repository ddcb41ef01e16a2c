/** Counts what requests and responses hold in memory, so that writers who outrun the cluster get 429, not a queue. */
import type { IncomingMessage } from "node:http";
import { type ReadAccount, ReadBudget } from "@shardfeed/coordinator";
import { ApiError, type DatabaseRecord, type Env, LIMITS } from "@shardfeed/core";
import type { Call } from "./call.js";
import { Turns } from "./turns.js";

/** The totals of all the requests in progress on one coordinator. */
export class RequestBudget {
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

/** One request's share of the totals. It lasts until the handler ends, as a write outlives a client that hangs up. */
export class Reservation {
  /** The response's share of the read budget, which can outlast the handler. See `responseAccount`. */
  account: ReadAccount | undefined;
  #bytes = 0;
  #writing = false;

  constructor(readonly intake: RequestBudget) {}

  /** Charges bytes to this request, or throws 429. Small requests have a reserve, so large ones cannot starve them. */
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

/** The request's memory reservation, which message-classes.ts attaches. */
export function reservationOf(req: IncomingMessage): Reservation {
  return (req as IncomingMessage & { hold: Reservation }).hold;
}

/** Waits for a turn of the event loop, so that requests that arrive in a burst are not all begun in one. */
export function waitForTurn(req: IncomingMessage): Promise<void> {
  // Requests queue by database and reserved name, such as `/db/_changes`. A database's documents share one queue.
  return reservationOf(req).intake.turns.next(/^\/[^/?]*(\/_[a-z_]+)?/.exec(req.url ?? "")?.[0] ?? "");
}

/** The response's account in the read budget. It is open until the client has taken the last byte or has gone. */
export function responseAccount({ req, res, user }: Call, db: DatabaseRecord): ReadAccount {
  const hold = reservationOf(req);
  if (hold.account) return hold.account;
  const recipient = { headersSent: () => res.headersSent, cut: () => res.destroy() };
  const account = hold.intake.reads.open(`${db.uuid} ${user.name}`, recipient);
  hold.account = account;
  const { socket } = req;
  const close = (): void => {
    socket.off("close", close);
    account.close();
  };
  res.once("close", close);
  // A pipelined response has no socket yet, and does not emit `close` when the connection closes.
  if (!res.socket) socket.setMaxListeners(0).once("close", close);
  if (res.destroyed || socket.destroyed) close();
  return account;
}

function busy(limit: string): ApiError {
  return new ApiError("too_many_requests", `${limit} Nothing of this one was stored: send it again shortly.`);
}
