/** Tells the shape of `load`'s input from its beginning. */
import { ApiError, JsonReader } from "@shardfeed/core";

export const HEAD_BYTES = 1024 * 1024;

export interface Format {
  /** `lines`: a record on each. `values`: arrays of records, or records of several lines. Otherwise a wrapper's list. */
  readonly kind: "lines" | "values" | "docs" | "rows";
  /** The wrapper says `"new_edits":false`. */
  readonly keepsRevs: boolean;
}

const WRAPPER_NAMES = ["docs", "new_edits", "bookmark", "warning", "rows", "total_rows", "offset", "update_seq"];

export function formatOf(head: string, unwrap: boolean): Format {
  const text = head.trimStart();
  if (text.startsWith("[")) return { kind: "values", keepsRevs: false };
  const { names, list, keepsRevs, whole, alone } = firstObjectOf(text);
  // A document may have a member `docs` or `rows` too, but then it has an id, or other members and company.
  const isWrapper = !names.includes("_id") && (alone || !whole || names.every((name) => WRAPPER_NAMES.includes(name)));
  if (unwrap && list && isWrapper) return { kind: list, keepsRevs };
  const firstLine = text.split(/[\r\n]/, 1)[0] as string;
  const spansLines = firstLine.trim() === "{" || (whole && !firstObjectOf(firstLine).alone);
  return { kind: spansLines ? "values" : "lines", keepsRevs: false };
}

interface FirstObject {
  readonly names: string[];
  list?: "docs" | "rows";
  keepsRevs: boolean;
  /** It is valid, and ends within the text. */
  whole: boolean;
  /** And nothing follows it. */
  alone: boolean;
}

function firstObjectOf(text: string): FirstObject {
  const found: FirstObject = { names: [], keepsRevs: false, whole: false, alone: false };
  const reader = new JsonReader(text, "");
  try {
    reader.members("", (name) => {
      found.names.push(name);
      if ((name !== "docs" && name !== "rows") || !reader.isAt("[")) {
        const value = reader.value();
        if (name === "new_edits") found.keepsRevs = value === "false";
        return;
      }
      found.list ??= name;
      reader.elements("", () => reader.value());
    });
    found.whole = true;
    reader.end();
    found.alone = true;
  } catch (error) {
    // The text may stop anywhere, and its faults are told when it is read for good.
    if (!(error instanceof ApiError)) throw error;
  }
  return found;
}
