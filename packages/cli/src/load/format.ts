/**
 * Detects the format of `load`'s input from its first bytes. A wrapper is an object that holds the records in a list:
 * the `docs` of a `_bulk_docs` body, or the `rows` of an `_all_docs` dump.
 */
import { ApiError, JsonReader } from "@shardfeed/core";

export const HEAD_BYTES = 1024 * 1024;

export interface Format {
  /** `lines` is a record per line, `values` is arrays or multi-line records, and the others name a wrapper's list. */
  readonly kind: "lines" | "values" | "docs" | "rows";
  /** The wrapper says `"new_edits":false`. */
  readonly keepsRevs: boolean;
}

const WRAPPER_NAMES = ["docs", "new_edits", "bookmark", "warning", "rows", "total_rows", "offset", "update_seq"];

export function detectFormat(head: string, unwrap: boolean): Format {
  const text = head.trimStart();
  if (text.startsWith("[")) return { kind: "values", keepsRevs: false };
  const { names, list, keepsRevs, whole, alone } = inspectFirstObject(text);
  // A document may have `docs` or `rows` too. It is told apart by its `_id`, or by unusual members and more records.
  const isWrapper = !names.includes("_id") && (alone || !whole || names.every((name) => WRAPPER_NAMES.includes(name)));
  if (unwrap && list && isWrapper) return { kind: list, keepsRevs };
  const firstLine = text.split(/[\r\n]/, 1)[0] as string;
  const spansLines = firstLine.trim() === "{" || (whole && !inspectFirstObject(firstLine).alone);
  return { kind: spansLines ? "values" : "lines", keepsRevs: false };
}

interface FirstObject {
  readonly names: string[];
  list?: "docs" | "rows";
  keepsRevs: boolean;
  /** The object is valid, and ends within the text. */
  whole: boolean;
  /** The object is whole, and nothing follows it. */
  alone: boolean;
}

function inspectFirstObject(text: string): FirstObject {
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
    // The text may be cut off anywhere. Real syntax errors are reported later, when the records are parsed.
    if (!(error instanceof ApiError)) throw error;
  }
  return found;
}
