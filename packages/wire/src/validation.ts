/** Checks what another process sent against a schema, and provides the schemas of plain values. */
import { isCount, isListOf, isString } from "@shardfeed/core";
import * as v from "valibot";

export type Schema<T> = v.GenericSchema<unknown, T>;

/** The error says only where the message is malformed, because the value there may be a user's data. */
export function checked<T>(schema: Schema<T>, value: unknown): T {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  throw new Error(`a message is malformed at ${v.getDotPath(result.issues[0]) ?? "its top"}`);
}

export const list = <T>(item: Schema<T>): Schema<readonly T[]> => v.array(item);
/** Checks a list in place, where `list` would copy it. */
export const longList = <T>(isItem: (item: unknown) => boolean): Schema<readonly T[]> =>
  v.custom<readonly T[]>((value) => isListOf(value, isItem));

export const nothing = v.object({});
export const text = v.string();
export const flag = v.boolean();
export const count = v.custom<number>(isCount);
/** Milliseconds since 1970. */
export const time = v.pipe(v.number(), v.finite());
export const bytes = v.custom<Uint8Array>((value) => value instanceof Uint8Array);
export const strings = longList<string>(isString);
export const numbers = longList<number>((item) => typeof item === "number");
