/** Ties a response to the budget for reads. */

import type { ReadAccount } from "@shardfeed/coordinator";
import type { DatabaseRecord } from "@shardfeed/core";
import { holdOf } from "./intake.js";
import type { Call } from "./route.js";

/** The response's account, which lasts until the client has taken the last byte or has gone. */
export function accountOf({ req, res, user }: Call, db: DatabaseRecord): ReadAccount {
  const hold = holdOf(req);
  if (hold.account) return hold.account;
  const recipient = { hasBegun: () => res.headersSent, cut: () => res.destroy() };
  const account = hold.intake.reads.open(`${db.uuid} ${user.name}`, recipient);
  hold.account = account;
  const { socket } = req;
  const close = (): void => {
    socket.off("close", close);
    account.close();
  };
  res.once("close", close);
  // A response that is queued behind another on its connection is not told when that closes.
  if (!res.socket) socket.setMaxListeners(0).once("close", close);
  if (res.destroyed || socket.destroyed) close();
  return account;
}
