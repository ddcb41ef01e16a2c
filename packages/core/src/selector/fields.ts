/** Implements a selector's `fields`, by cutting a document's text down to the members that are named. */
import { type JsonReader, readJson } from "../text/json.js";
import { parseField } from "./parse.js";

/** A tree of the members to keep. `true` keeps a member's whole value. */
type Wanted = Map<string, Wanted | true>;

/** Fails with `bad_request`. */
export function compileFields(fields: readonly string[]): (document: string) => string {
  const root: Wanted = new Map();
  for (const field of fields) addPath(root, parseField(field));
  return (document) => readJson(document, "The document", (reader) => pick(reader, root)) ?? "{}";
}

function addPath(root: Wanted, path: readonly string[]): void {
  let level = root;
  for (const name of path.slice(0, -1)) {
    const next = level.get(name) ?? new Map();
    if (next === true) return;
    level.set(name, next);
    level = next;
  }
  level.set(path.at(-1) as string, true);
}

/** As in CouchDB, elements picked from an array become members named by their index. */
function pick(reader: JsonReader, wanted: Wanted): string | undefined {
  const members: string[] = [];
  const visit = (name: string): void => {
    const below = wanted.get(name);
    const value = below instanceof Map ? pick(reader, below) : reader.value();
    if (below && value !== undefined) members.push(`${JSON.stringify(name)}:${value}`);
  };
  let index = 0;
  if (reader.isAt("{")) reader.members("A value", visit);
  else if (reader.isAt("[")) reader.elements("A value", () => visit(String(index++)));
  else reader.value();
  return members.length > 0 ? `{${members.join()}}` : undefined;
}
