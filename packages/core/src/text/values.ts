/** Checks on values that `JSON.parse` or msgpack has made. */
import { ApiError } from "../errors.js";

/** For small objects whose numbers need not survive. */
export function parseObject(text: string, what: string): Record<string, unknown> {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw new ApiError("bad_request", `${what} is not valid JSON.`);
  }
  return objectOf(value, what);
}

export function objectOf(value: unknown, what: string): Record<string, unknown> {
  if (typeof value === "object" && value !== null && !Array.isArray(value)) return value as Record<string, unknown>;
  throw new ApiError("bad_request", `${what} must be a JSON object.`);
}

export function isString(value: unknown): value is string {
  return typeof value === "string";
}

export function isListOf(value: unknown, holds: (item: unknown, index: number) => boolean): boolean {
  return Array.isArray(value) && value.every(holds);
}

export function isStringList(value: unknown): value is string[] {
  return isListOf(value, isString);
}
