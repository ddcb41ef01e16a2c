/** From a request's `filter` to what the nodes are given. What can be wrong with it is found before any is asked. */

import type { FeedOptions } from "@shardfeed/coordinator";
import {
  ApiError,
  checkUnicode,
  compileFields,
  compileSelector,
  type DatabaseRecord,
  DesignDocument,
  excerpt,
  idProblem,
  LIMITS,
  readJson,
  renderDocument,
  stringOf,
} from "@shardfeed/core";
import type { Filter } from "@shardfeed/wire";
import { filterRequestOf } from "../documents/script-request.js";
import { readPostedOptions } from "../server/body.js";
import type { Call } from "../server/route.js";
import { BY_CHANNEL, channelsAsked } from "./feed-slice.js";

const MEMBERS = ["doc_ids", "selector", "fields", "channels"];

/** Reads the body, and refuses a malformed one even if there is no filter. */
export async function readFilter(call: Call, db: DatabaseRecord): Promise<Pick<FeedOptions, "filter" | "channels">> {
  const body = await readPostedOptions(call.req);
  const members = new Map<string, string>();
  readJson(body, "The body", (reader) =>
    reader.members("The body", (name) => {
      const value = reader.value();
      if (MEMBERS.includes(name)) members.set(name, value);
    }),
  );
  const name = call.options.text("filter");
  // Beside another filter, `channels` is that filter's own parameter.
  if (!name || name === BY_CHANNEL) return { channels: channelsAsked(call.options, members.get("channels")) };
  return { filter: await namedFilter(call, db, name, body, members) };
}

function namedFilter(
  call: Call,
  db: DatabaseRecord,
  name: string,
  body: string,
  members: ReadonlyMap<string, string>,
): Filter | Promise<Filter> {
  if (name === "_design") return { kind: "design" };
  if (name === "_doc_ids") return idsFilter(members.get("doc_ids") ?? call.options.json("doc_ids"));
  if (name === "_selector") return selectorFilter(members.get("selector"), members.get("fields"));
  if (name === "_view")
    throw new ApiError("not_implemented", "Views are not supported, and so neither is filter=_view.");
  return scriptFilter(call, db, name, body);
}

function idsFilter(json: string | undefined): Filter {
  if (json === undefined) throw new ApiError("bad_request", "filter=_doc_ids needs `doc_ids`, an array of strings.");
  checkSize("`doc_ids`", json, LIMITS.filterIdsBytesMax);
  const ids = stringsOf("`doc_ids`", json, LIMITS.requestItemsMax);
  for (const id of ids) checkUnicode(id);
  return { kind: "ids", ids: ids.filter((id) => !idProblem(id)) };
}

function selectorFilter(selector: string | undefined, fieldsJson = "[]"): Filter {
  if (selector === undefined) {
    throw new ApiError("bad_request", "filter=_selector needs a POST whose body has a `selector`.");
  }
  checkSize("`selector`", selector, LIMITS.filterBytesMax);
  checkSize("`fields`", fieldsJson, LIMITS.fieldsBytesMax);
  compileSelector(selector);
  const fields = fieldsJson === '"all_fields"' ? [] : stringsOf("`fields`", fieldsJson, LIMITS.selectorTermsMax);
  compileFields(fields);
  return { kind: "selector", selector, ...(fields.length > 0 && { fields }) };
}

async function scriptFilter(call: Call, db: DatabaseRecord, name: string, body: string): Promise<Filter> {
  const [designName, filterName, ...rest] = name.split("/").map(decodePart);
  const id = `_design/${designName}`;
  if (!filterName || rest.length > 0 || idProblem(id)) {
    const choices = "_doc_ids, _selector, _design or DESIGN/FILTER";
    throw new ApiError("bad_request", `\`filter\` must be ${choices}, not '${excerpt(name)}'.`);
  }
  checkSize("The body", body, LIMITS.filterBytesMax);
  const [[winner] = []] = await call.site.service.documents.read(db, [id]);
  if (!winner || winner.deleted) throw new ApiError("not_found", `There is no document ${excerpt(id)}.`);
  const script = new DesignDocument(id, renderDocument(id, winner)).filter(filterName);
  if (!script) throw new ApiError("not_found", `${excerpt(id)} has no filter '${excerpt(filterName)}'.`);
  return { kind: "script", script, request: filterRequestOf(call, call.db ?? db, body) };
}

/** A slash within a name is escaped twice. */
function decodePart(part: string): string {
  return part.replace(/%2f/gi, "/");
}

function stringsOf(subject: string, json: string, lengthMax: number): string[] {
  const strings: string[] = [];
  readJson(json, subject, (reader) =>
    reader.elements(subject, () => {
      const text = stringOf(reader.value());
      if (text === undefined) throw new ApiError("bad_request", `${subject} must hold only strings.`);
      if (strings.push(text) > lengthMax)
        throw new ApiError("too_large", `${subject} may hold at most ${lengthMax} items.`);
    }),
  );
  return strings;
}

function checkSize(subject: string, json: string, bytesMax: number): void {
  if (Buffer.byteLength(json) > bytesMax) {
    throw new ApiError("too_large", `${subject} may have at most ${bytesMax} bytes in a filtered feed.`);
  }
}
