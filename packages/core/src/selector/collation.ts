/** Compares JSON values as CouchDB's collation does. */
import { compareUtf8 } from "../cluster/range.js";
import { isObject, type Json } from "../text/values.js";

export type Comparator = (a: Json, b: Json) => number;

const TYPES = ["null", "boolean", "number", "string", "array", "object"];
let collator: Intl.Collator | undefined;

export function typeOf(value: Json): string {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

function comparatorWith(compareStrings: (a: string, b: string) => number): Comparator {
  const compare: Comparator = (a, b) => {
    if (a === b) return 0;
    if (typeof a === "string" && typeof b === "string") return compareStrings(a, b);
    if (typeOf(a) !== typeOf(b)) return TYPES.indexOf(typeOf(a)) - TYPES.indexOf(typeOf(b));
    if (typeof a !== "object") return Number(a) - Number(b);
    const [left, right] = [flatten(a), flatten(b)];
    for (let i = 0; i < left.length && i < right.length; i++) {
      const difference = compare(left[i] as Json, right[i] as Json);
      if (difference !== 0) return difference;
    }
    return left.length - right.length;
  };
  return compare;
}

function flatten(value: Json): readonly Json[] {
  return isObject(value) ? Object.entries(value).flat() : (value as readonly Json[]);
}

export const collate: Comparator = comparatorWith((a, b) => {
  // English is Unicode's root order. Asking for "und" would give the locale of the machine.
  collator ??= new Intl.Collator("en");
  return collator.compare(a, b);
});

/** As `collate`, but with strings in the order of their bytes. */
export const compareRaw: Comparator = comparatorWith(compareUtf8);

/** Tests for a value equal to one of `values`. They are sorted on first use, so merely checking a selector is cheap. */
export function membershipTest(values: readonly Json[], compare: Comparator): (value: Json) => boolean {
  let sorted: Json[] | undefined;
  return (value) => {
    sorted ??= values.toSorted(compare);
    for (let low = 0, high = sorted.length; low < high; ) {
      const middle = (low + high) >> 1;
      const difference = compare(value, sorted[middle] as Json);
      if (difference === 0) return true;
      if (difference < 0) high = middle;
      else low = middle + 1;
    }
    return false;
  };
}
