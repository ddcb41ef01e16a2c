/** The ways in which a request between processes fails, and the form in which a failure travels. */
import { ApiError, ERROR_CODES, messageOf } from "@shardfeed/core";
import * as v from "valibot";
import { checked } from "./validation.js";

const REASONS = ["settling", "outdated", "behind", "isolated", "absent"] as const;

/**
 * A copy declines a request that another copy, or a later try, may serve.
 * - settling: it is in a brief transition, such as connecting or taking over, so the same copy should be tried again;
 * - outdated: it has an older record of the database than the coordinator, or none;
 * - behind: it lacks something that the request needs;
 * - isolated: it reaches only a minority, although the coordinator reaches more;
 * - absent: the node has no such copy, or none that is usable.
 */
export class Refusal extends Error {
  constructor(
    readonly reason: (typeof REASONS)[number],
    message: string,
    /** How many writes the copy holds. If every copy refuses, the coordinator forces the one that holds the most. */
    readonly held = 0,
    /** The copy is fit to own its range, and declines only this reader. Release 0.1.0 ignores this member. */
    readonly readerOnly = false,
  ) {
    super(message);
  }
}

/** A request got no answer, and may or may not have been carried out. */
export class Unanswered extends Error {}

const failure = v.union([
  // Release 0.1.0 fixed `ground` as the name of the reason in a message.
  v.object({ ground: v.picklist(REASONS), message: v.string(), held: v.number(), readerOnly: v.optional(v.boolean()) }),
  v.object({ code: v.picklist(ERROR_CODES), message: v.string() }),
]);

export function encodeFailure(error: unknown): v.InferOutput<typeof failure> {
  if (error instanceof Refusal)
    return { ground: error.reason, message: error.message, held: error.held, readerOnly: error.readerOnly };
  return { code: error instanceof ApiError ? error.code : "internal_server_error", message: messageOf(error) };
}

export function decodeFailure(received: unknown): Error {
  const parsed = checked(failure, received);
  return "code" in parsed
    ? new ApiError(parsed.code, parsed.message)
    : new Refusal(parsed.ground, parsed.message, parsed.held, parsed.readerOnly);
}
