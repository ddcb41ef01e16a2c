/** Turns a request's `filter` into the `Filter` that the nodes apply, and validates it before any node is asked. */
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
  renderDocument,
  stringOf,
} from "@shardfeed/core";
import type { Filter } from "@shardfeed/wire";
import { readPostedOptions } from "../server/body.js";
import { type Call, documentsOf } from "../server/call.js";
import { parseList, parseMembers } from "../server/json.js";
import { optionsOfFeed } from "./feed-options.js";
import { BY_CHANNEL, parseChannels } from "./feed-slice.js";
import { filterRequest } from "./filter-request.js";

const MEMBERS = ["doc_ids", "selector", "fields", "channels"];

/** Reads the body, and refuses a malformed one even if there is no filter. */
export async function readFilter(call: Call, db: DatabaseRecord): Promise<Pick<FeedOptions, "filter" | "channels">> {
  const body = await readPostedOptions(call);
  const members = parseMembers(body, (name) => MEMBERS.includes(name));
  const options = optionsOfFeed(call.options);
  // Beside `filter`, a parameter such as `Filter` is that filter's own.
  const name = call.options.text("filter") ?? options.text("filter");
  // With any other filter, `channels` is just one of that filter's own parameters.
  if (!name || name === BY_CHANNEL) return { channels: parseChannels(options, members.get("channels")) };
  if (name === "_design") return { filter: { kind: "design" } };
  if (name === "_doc_ids") return { filter: idsFilter(members.get("doc_ids") ?? call.options.json("doc_ids")) };
  if (name === "_selector") return { filter: selectorFilter(members.get("selector"), members.get("fields")) };
  if (name !== "_view") return { filter: await scriptFilter(call, db, name, body) };
  throw new ApiError("not_implemented", "Views are not supported, and so neither is filter=_view.");
}

function idsFilter(json: string | undefined): Filter {
  if (json === undefined) throw new ApiError("bad_request", "filter=_doc_ids needs `doc_ids`, an array of strings.");
  checkSize("`doc_ids`", json, LIMITS.filterIdsBytesMax);
  const ids = parseStrings("`doc_ids`", json, LIMITS.requestItemsMax);
  for (const id of ids) checkUnicode(id);
  return { kind: "ids", ids: ids.filter((id) => !idProblem(id)) };
}

function selectorFilter(selector: string | undefined, fieldsJson = "[]"): Filter {
  if (selector === undefined) {
    throw new ApiError("bad_request", "Selector error: expected a JSON object as `selector` in the body of a POST.");
  }
  checkSize("`selector`", selector, LIMITS.filterBytesMax);
  checkSize("`fields`", fieldsJson, LIMITS.fieldsBytesMax);
  compileSelector(selector);
  const fields = fieldsJson === '"all_fields"' ? [] : parseStrings("`fields`", fieldsJson, LIMITS.selectorTermsMax);
  compileFields(fields);
  return { kind: "selector", selector, ...(fields.length > 0 && { fields }) };
}

async function scriptFilter(call: Call, db: DatabaseRecord, name: string, body: string): Promise<Filter> {
  // A slash within either name is escaped twice, so it is still escaped after the query has been decoded.
  const [designName, filterName, ...rest] = name.split("/").map((part) => part.replace(/%2f/gi, "/"));
  const id = `_design/${designName}`;
  if (!filterName || rest.length > 0 || idProblem(id)) {
    const choices = "_doc_ids, _selector, _design or DESIGN/FILTER";
    throw new ApiError("bad_request", `\`filter\` must be ${choices}, not '${excerpt(name)}'.`);
  }
  checkSize("The body", body, LIMITS.filterBytesMax);
  const [[winner] = []] = await documentsOf(call, db).read(db, [id]);
  if (!winner || winner.deleted) throw new ApiError("not_found", `There is no document ${excerpt(id)}.`);
  const script = new DesignDocument(id, renderDocument(id, winner)).filter(filterName);
  if (!script) throw new ApiError("not_found", `${excerpt(id)} has no filter '${excerpt(filterName)}'.`);
  return { kind: "script", script, request: await filterRequest(call, call.db ?? db, script, body) };
}

function parseStrings(subject: string, json: string, lengthMax: number): string[] {
  const parse = (item: string): string => {
    const text = stringOf(item);
    if (text === undefined) throw new ApiError("bad_request", `${subject} must hold only strings.`);
    return text;
  };
  return parseList(json, { subject, lengthMax, parse });
}

function checkSize(subject: string, json: string, bytesMax: number): void {
  if (Buffer.byteLength(json) > bytesMax) {
    throw new ApiError("too_large", `${subject} may have at most ${bytesMax} bytes in a filtered feed.`);
  }
}
