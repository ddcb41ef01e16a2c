/** Tells the shape of `load`'s input from its beginning. */
import { ApiError, JsonReader } from "@shardfeed/core";

export const HEAD_BYTES = 1024 * 1024;

/** The member that holds the records: of a `_bulk_docs` body, a listing, or a page of `_changes`. */
const LISTS = ["docs", "rows", "results"] as const;
type List = (typeof LISTS)[number];

export interface Format {
  /** `lines`: a record on each. `values`: arrays of records, or records of several lines. Otherwise a wrapper's list. */
  readonly kind: "lines" | "values" | List;
  /** The wrapper says `"new_edits":false`. */
  readonly keepsRevs: boolean;
}

const WRAPPER_NAMES = [
  ...LISTS,
  "new_edits",
  "bookmark",
  "warning",
  "total_rows",
  "offset",
  "update_seq",
  "last_seq",
  "pending",
];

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
  list?: List;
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
      const list = LISTS.find((each) => each === name);
      if (!list || !reader.isAt("[")) {
        const value = reader.value();
        if (name === "new_edits") found.keepsRevs = value === "false";
        return;
      }
      // `results` is a common name in documents, so it counts only if it begins as a feed does.
      if (list !== "results" || /^\s*\[\s*\{\s*"seq"/.test(text.slice(reader.offset))) found.list ??= list;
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
