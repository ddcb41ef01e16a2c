/** Passes a write or a trim on to the range's owner, if this copy can reach that owner and the coordinator cannot. */
import { type Params, Refusal, type Result, routeAs, Unanswered } from "@shardfeed/wire";
import type { Ownership } from "../replication/ownership.js";

/** As long as a coordinator waits for a trim, which is the slower of the two requests. */
const TIMEOUT_MS = 60_000;

/**
 * If there is no such owner, or it fails to answer, `serveHere` takes the range over. `sender` is "" for a coordinator.
 * A request that a node has relayed is not relayed again.
 */
export function relayToOwner<M extends "write" | "trim">(
  ownership: Pick<Ownership, "ownerOutOfReach">,
  { method, params, sender }: { method: M; params: Params<M>; sender: string },
  serveHere: () => Promise<Result<M>>,
): Promise<Result<M>> {
  const owner = sender === "" ? ownership.ownerOutOfReach(params.route) : undefined;
  if (!owner) return serveHere();
  const route = routeAs("owner", { version: params.route.version, live: [...params.route.live, owner.peer] });
  return owner.call(method, { ...params, route }, TIMEOUT_MS).catch((error) => {
    if (error instanceof Refusal || error instanceof Unanswered) return serveHere();
    throw error;
  });
}
