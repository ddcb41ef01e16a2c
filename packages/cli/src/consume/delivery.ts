/** What `consume` hands to a command or an endpoint. Rows stay text, so that no document is altered. */
import type { Batch } from "@shardfeed/client";
import { type JsonReader, readJson } from "@shardfeed/core";

export interface Source {
  readonly db: string;
  readonly consumer: string;
}

/** The JSON of each row, with no line break in it. */
export function rowTexts({ text }: Batch): string[] {
  const rows: string[] = [];
  readJson(text, "The batch", (reader) =>
    reader.members("The batch", (name) => {
      if (name === "results") reader.elements("`results`", () => rows.push(readRow(reader, text)));
      else reader.value();
    }),
  );
  return rows;
}

/** The limits on a document's depth and values do not apply to the row around it, so the row is only skimmed. */
function readRow(reader: JsonReader, text: string): string {
  const from = reader.offset;
  reader.beginDocument();
  reader.members("A row", () => Array.from(reader.skim()));
  return text.slice(from, reader.offset).trim();
}
