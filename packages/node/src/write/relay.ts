/** Passes a request that only the owner can serve to an owner that the request's coordinator cannot reach. */
import { type Params, Refusal, type Result, Unanswered } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";

/** As long as a coordinator waits for a trim, which is the slower of the two. */
const TIMEOUT_MS = 60_000;

/**
 * Serves a request here, which takes the range over, only if there is no such owner or it fails to answer.
 * `sender` is "" for a coordinator. What a node has relayed is not relayed again.
 */
export function relayOr<M extends "write" | "trim">(
  serve: (copy: Copy, params: Params<M>) => Promise<Result<M>>,
  method: M,
  copy: Copy,
  params: Params<M>,
  sender: string,
): Promise<Result<M>> {
  const owner = sender === "" ? copy.ownership.unreachedOwner(params.route) : undefined;
  if (!owner) return serve(copy, params);
  const route = { ...params.route, live: [...params.route.live, owner.peer], renew: false };
  return owner.call(method, { ...params, route }, TIMEOUT_MS).catch((error) => {
    if (error instanceof Refusal || error instanceof Unanswered) return serve(copy, params);
    throw error;
  });
}
