// The error with which a check fails, and helpers for the errors and missing values that a run meets.

/** A guarantee that the product has broken. */
export class Violation extends Error {
  /** @param {string} check Names the guarantee, so that failures can be counted by kind. */
  constructor(check, detail = "") {
    super(`${check}${detail && `: ${detail}`}`);
    this.check = check;
  }
}

/** What a client gets when the process that it is calling dies. */
export class ProcessDied extends Error {
  code = "died";
}

/**
 * @param {unknown} error
 * @param {...(import("@shardfeed/core").ErrorCode | "died")} codes
 * @returns {error is Error}
 */
export function hasCode(error, ...codes) {
  return error instanceof Error && "code" in error && codes.some((code) => code === error.code);
}

/**
 * Returns a value that must exist at this point of a run. It is JavaScript's stand-in for TypeScript's `!`.
 * @template T
 * @param {T | undefined} value
 */
export function required(value) {
  if (value === undefined) throw new Error("the simulation needs a value that is missing");
  return value;
}
