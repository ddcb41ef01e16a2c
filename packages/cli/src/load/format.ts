/**
 * Detects the format of `load`'s input from its first bytes. A wrapper is an object that holds the records in a list:
 * the `docs` of `_bulk_docs` or `_find`, the `rows` of `_all_docs`, or the `results` of `_changes` or `_bulk_get`.
 */
import { ApiError, JsonReader } from "@shardfeed/core";
import { isFrame } from "../dump/framing.js";

export const HEAD_BYTES = 1024 * 1024;

type List = "docs" | "rows" | "results";

export interface Format {
  /** `lines` is a record per line, `values` is arrays or multi-line records, and the others name a wrapper's list. */
  readonly kind: "lines" | "values" | List;
  /** The wrapper says `"new_edits":false`. */
  readonly keepsRevs: boolean;
  /** The tool or route that wrote the input, where that changes how it is read. */
  readonly origin?: "dump" | "couchbackup" | "pouchdb-dump" | "_bulk_get" | "_changes";
  /** No list spans lines, so one that is open at the end of its line is cut short. */
  readonly listPerLine?: boolean;
}

const WRAPPER_NAMES = [
  "docs",
  "new_edits",
  "bookmark",
  "warning",
  "execution_stats",
  "rows",
  "total_rows",
  "offset",
  "update_seq",
];
const RESULTS = /^\{\s*("(last_seq|pending)"\s*:[^{}]*,\s*)?"results"\s*:\s*\[/;

/** Whether the input is a copy of a database, whose revisions are to be stored as they are. */
export function isBackup({ origin }: Format): boolean {
  return origin !== undefined && origin !== "_changes";
}

export function detectFormat(head: string, unwrap: boolean): Format {
  const text = head.trimStart();
  const layout = detectLayout(text, unwrap);
  const lines = text
    .split(/[\r\n]+/)
    .map((line) => line.trim())
    .filter(Boolean);
  // The last line may end anywhere, even before its first name.
  const allBegin = (pattern: RegExp): boolean =>
    lines.every(
      (line, index) => pattern.test(line) || (index > 1 && index === lines.length - 1 && !/[\]}]$/.test(line)),
    );
  const listPerLine = lines.length > 1 && allBegin(layout.kind === "docs" ? /^\{"(docs|new_edits)":/ : /^\[[{\]]/);
  const plain = { ...layout, listPerLine };
  if (!unwrap) return plain;

  // A comment or a tool's banner above a header fails as a record, but must not hide what the file is.
  const start = /^[[{]/.test(text) ? 0 : text.search(/^\{"/m);
  const below = start > 0 ? detectFormat(text.slice(start), unwrap) : undefined;
  if (below?.origin) return below;

  if (isFrame(text.replace(/^\[\s*/, ""))) return { ...layout, origin: "dump" };
  const { names } = inspectFirstObject(text);
  const has = (...wanted: string[]): boolean => !names.includes("_id") && wanted.every((name) => names.includes(name));
  // A file that has been through `jq .` has a header of several lines.
  const isCompact = lines[0] !== "{";
  if (has("name", "version", "mode") && /^[^}]*"@cloudant\/couchbackup"/.test(text))
    return { kind: "values", keepsRevs: false, origin: "couchbackup", listPerLine: isCompact };
  if (has("version", "db_info", "start_time"))
    return { kind: "docs", keepsRevs: false, origin: "pouchdb-dump", listPerLine: isCompact };
  if (has("seq", "id", "changes") && /^[^\]]*"changes"\s*:\s*\[\s*\{\s*"rev"/.test(text))
    return { ...plain, origin: "_changes" };

  const firstNames = (rest: string): string[] => inspectFirstObject(rest).names;
  if (text.startsWith("[")) {
    // Before 2.10, couchbackup wrote no header. Only its full mode, which has histories, differs from any array.
    const first = firstNames(text.replace(/^(\[\]\s*)*\[/, ""));
    if (first.includes("_revisions") && allBegin(/^\[[{\]]/))
      return { ...plain, origin: "couchbackup", listPerLine: true };
  } else if (RESULTS.test(text) && names.every((name) => ["results", "last_seq", "pending"].includes(name))) {
    const first = firstNames(text.replace(RESULTS, ""));
    const wrapper = { kind: "results", keepsRevs: false } as const;
    if (first.join() === "id,docs" || first.join() === "docs,id") return { ...wrapper, origin: "_bulk_get" };
    const isFeed = first.length === 0 ? has("last_seq") : first.includes("changes") && first.includes("id");
    if (isFeed) return { ...wrapper, origin: "_changes" };
  }
  return plain;
}

function detectLayout(text: string, unwrap: boolean): Format {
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
