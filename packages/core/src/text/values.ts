/** Type checks on values that came out of `JSON.parse` or msgpack. */
import { badRequest } from "../errors.js";

export type Json = null | boolean | number | string | readonly Json[] | JsonObject;
export type JsonObject = { readonly [name: string]: Json };

/** Only for small objects in which big integers need not survive. `subject` names the object in errors. */
export function parseObject(text: string, subject: string): Record<string, unknown> {
  try {
    return checkObject(JSON.parse(text), subject);
  } catch (error) {
    throw error instanceof SyntaxError ? badRequest(`${subject} is not valid JSON.`) : error;
  }
}

export function checkObject(value: unknown, subject: string): Record<string, unknown> {
  if (isObject(value)) return value;
  throw badRequest(`${subject} must be a JSON object.`);
}

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isCount(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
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
