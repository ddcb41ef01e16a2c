/** CouchDB's order of JSON values. */
import { compareUtf8 } from "../cluster/range.js";

export type Json = null | boolean | number | string | readonly Json[] | JsonObject;
export type JsonObject = { readonly [name: string]: Json };
export type Order = (a: Json, b: Json) => number;

const TYPES = ["null", "boolean", "number", "string", "array", "object"];
let collator: Intl.Collator | undefined;

export function typeOf(value: Json): string {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

export function isObject(value: Json | undefined): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function orderBy(compareStrings: (a: string, b: string) => number): Order {
  const order: Order = (a, b) => {
    if (a === b) return 0;
    if (typeof a === "string" && typeof b === "string") return compareStrings(a, b);
    if (typeOf(a) !== typeOf(b)) return TYPES.indexOf(typeOf(a)) - TYPES.indexOf(typeOf(b));
    if (typeof a !== "object") return Number(a) - Number(b);
    const [left, right] = [partsOf(a), partsOf(b)];
    for (let i = 0; i < left.length && i < right.length; i++) {
      const difference = order(left[i] as Json, right[i] as Json);
      if (difference !== 0) return difference;
    }
    return left.length - right.length;
  };
  return order;
}

function partsOf(value: Json): readonly Json[] {
  return isObject(value) ? Object.entries(value).flat() : (value as readonly Json[]);
}

export const collate: Order = orderBy((a, b) => {
  // English is Unicode's root order. Asking for "und" would give the locale of the machine.
  collator ??= new Intl.Collator("en");
  return collator.compare(a, b);
});

/** As `collate`, but with strings in the order of their bytes. */
export const compareRaw: Order = orderBy(compareUtf8);

/** Tests for a value equal to one of `values`. They are sorted on first use, so merely checking a selector is cheap. */
export function memberOf(values: readonly Json[], order: Order): (value: Json) => boolean {
  let sorted: Json[] | undefined;
  return (value) => {
    sorted ??= values.toSorted(order);
    for (let low = 0, high = sorted.length; low < high; ) {
      const middle = (low + high) >> 1;
      const difference = order(value, sorted[middle] as Json);
      if (difference === 0) return true;
      if (difference < 0) high = middle;
      else low = middle + 1;
    }
    return false;
  };
}
