/** Reads the small JSON body of a request that changes the cluster. */
import { ApiError, excerpt } from "@shardfeed/core";
import { checkJsonType, readText } from "../server/body.js";
import type { Call } from "../server/call.js";
import { parseMembers } from "../server/json.js";

const BODY_BYTES_MAX = 4096;

/** Reads a body that may be empty. Unknown members are refused, so that a misspelt setting is not ignored. */
export async function readFields(call: Call, known: readonly string[]): Promise<Record<string, unknown>> {
  if (call.req.method === "POST") checkJsonType(call.req);
  const members = parseMembers((await readText(call, BODY_BYTES_MAX)) || "{}", (name) => {
    if (known.includes(name)) return true;
    throw new ApiError("bad_request", `The body may not have a member \`${excerpt(name)}\`.`);
  });
  return Object.fromEntries([...members].map(([name, json]) => [name, JSON.parse(json)]));
}
