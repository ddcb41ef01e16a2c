/**
 * A consumer's definition. It is part of its database's record, so creating, resetting or deleting a consumer is one
 * compare-and-swap for all ranges. What changes with each batch is kept apart, for each range: see progress.ts.
 */
import { ApiError, badRequest, excerpt } from "../errors.js";
import { LIMITS } from "../limits.js";

export interface ConsumerSettings {
  readonly includeDocs: boolean;
  readonly channels?: readonly string[] | undefined;
  /** As JSON text. */
  readonly selector?: string | undefined;
  readonly leaseMs: number;
  /** How often a row may fail alone before it is parked. */
  readonly maxAttempts: number;
  /** For this long after a worker was last seen, trims stop short of the consumer. */
  readonly holdMs: number;
}

export interface Consumer extends ConsumerSettings {
  readonly name: string;
  /** Random, so that a consumer does not inherit the progress of a deleted one with the same name. */
  readonly id: string;
  /** Rises with each reset. Progress that was made in an earlier epoch no longer counts. */
  readonly epoch: number;
  /** The token at which this epoch began. */
  readonly since: string;
  /** When it began, in milliseconds since 1970. */
  readonly sinceDate: number;
}

export const DEFAULT_CONSUMER: ConsumerSettings = {
  includeDocs: false,
  leaseMs: 30_000,
  maxAttempts: 5,
  holdMs: 7 * 24 * 3600 * 1000,
};

export function checkConsumerName(name: string): string {
  if (/^[a-z\d][\w.-]{0,63}$/i.test(name)) return name;
  const rule = "A name has 1 to 64 letters, digits and any of _ . -, and begins with a letter or a digit.";
  throw badRequest(`'${excerpt(name)}' cannot name a consumer. ${rule}`);
}

export function consumerNotFound(name: string): ApiError {
  return new ApiError("not_found", `There is no consumer '${excerpt(name)}'.`);
}

/** The list with `added` in it. If the name is taken, that consumer gets the new settings and keeps its position. */
export function withConsumer(consumers: readonly Consumer[], added: Consumer): Consumer[] {
  const known = consumers.find(({ name }) => name === added.name);
  if (!known) {
    if (consumers.length >= LIMITS.consumersMax) {
      throw new ApiError("too_large", `A database may have at most ${LIMITS.consumersMax} consumers.`);
    }
    return checkSize([...consumers, added]);
  }
  // A wider filter would silently lack the rows that the consumer has already passed.
  if (filterKey(known) !== filterKey(added)) {
    const advice = "Delete it first, or choose another name.";
    throw new ApiError(
      "conflict",
      `Consumer '${known.name}' exists with other \`channels\` or \`selector\`. ${advice}`,
    );
  }
  const { includeDocs, leaseMs, maxAttempts, holdMs } = added;
  return consumers.map((each) => (each === known ? { ...known, includeDocs, leaseMs, maxAttempts, holdMs } : each));
}

export function withReset(consumers: readonly Consumer[], name: string, since: string, date: number): Consumer[] {
  if (!consumers.some((each) => each.name === name)) throw consumerNotFound(name);
  // The epoch starts from the clock, so that it also passes one that a restored catalog has forgotten.
  const reset = (each: Consumer): Consumer => ({
    ...each,
    epoch: Math.max(each.epoch + 1, date),
    since,
    sinceDate: date,
  });
  return checkSize(consumers.map((each) => (each.name === name ? reset(each) : each)));
}

export function withoutConsumer(consumers: readonly Consumer[], name: string): Consumer[] {
  if (!consumers.some((each) => each.name === name)) throw consumerNotFound(name);
  return consumers.filter((each) => each.name !== name);
}

/** Is the same for two spellings of a filter, as when workers in different languages each create their consumer. */
function filterKey({ channels, selector }: ConsumerSettings): string {
  return JSON.stringify([channels?.toSorted(), selector && JSON.parse(selector)]);
}

function checkSize(consumers: Consumer[]): Consumer[] {
  if (Buffer.byteLength(JSON.stringify(consumers)) <= LIMITS.consumersBytesMax) return consumers;
  const what = "The filters and starting tokens of a database's consumers";
  throw new ApiError("too_large", `${what} may have at most ${LIMITS.consumersBytesMax} bytes together.`);
}
