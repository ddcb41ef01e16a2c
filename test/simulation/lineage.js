// How ranges, tokens and copies of different `q` relate. It is worked out here independently of the product.
import { rangeOf } from "@shardfeed/core";

/** @import { Token } from "@shardfeed/core" */

/** @typedef {{ range: number, q: number }} Slice One of `q` ranges. */

/**
 * Whether the two have hashes in common. Of two ranges of one database, one then holds the other.
 * @type {(a: Slice, b: Slice) => boolean}
 */
export const overlaps = (a, b) => a.range * b.q < (b.range + 1) * a.q && b.range * a.q < (a.range + 1) * b.q;

/**
 * The range that a consumer's batch is of.
 * @param {string} batch
 * @returns {Slice}
 */
export function sliceOfBatch(batch) {
  const [range, q] = batch.split("-").map(Number);
  return { range, q };
}

/**
 * Each place of a token, with the range that it is for.
 * @param {Token | undefined} token
 */
export const placesOf = (token) =>
  token?.ranges.map(({ place }, range) => ({ place, range, q: token.ranges.length })) ?? [];

/**
 * The place that a token has for a document, however many splits ago it was given out.
 * @param {Token} token
 * @param {string} id
 */
export const placeFor = ({ ranges }, id) => ranges[rangeOf(id, ranges.length)].place;
