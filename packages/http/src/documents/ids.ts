/** How URLs and headers name documents and revisions. */
import { ApiError, checkId, parseRev } from "@shardfeed/core";
import { type Call, pathParam } from "../server/call.js";
import type { Options } from "../server/options.js";

/** The document id in the path. The slash after `_design` and `_local` need not be escaped. */
export function documentIdOf(call: Call): string {
  const { design, local } = call.req.params;
  if (design !== undefined) return checkId(`_design/${design}`);
  return checkId(local === undefined ? pathParam(call, "id") : `_local/${local}`);
}

export function locationOf(database: string, id: string): string {
  return `/${encodeURIComponent(database)}/${encodeURIComponent(id).replace(/^(_design|_local)%2F/, "$1/")}`;
}

/** The revision is escaped, because a replicated one may hold characters that a header may not. */
export function etagOf(rev: string): string {
  return `"${encodeURIComponent(rev)}"`;
}

function parseEtag(etag: string): string {
  try {
    return decodeURIComponent(etag.replace(/^(?:W\/)?"(.*)"$/, "$1"));
  } catch {
    throw new ApiError("bad_request", "If-Match must be the ETag of a revision.");
  }
}

/** The `rev` option, or "" if there is none. */
export function revOption(options: Options): string {
  const rev = options.text("rev");
  return rev === undefined ? "" : parseRev(rev);
}

/** The revision that the body, `rev` and `If-Match` agree on, or "" if none of them gives one. */
export function agreedRev({ req, options }: Call, bodyRev = ""): string {
  const etag = req.headers["if-match"];
  let agreed = bodyRev;
  for (const text of [options.text("rev"), etag && parseEtag(etag)]) {
    if (text === undefined) continue;
    const rev = parseRev(text);
    if (agreed && rev !== agreed) {
      throw new ApiError("bad_request", "The revisions in the body, the query and If-Match must be the same.");
    }
    agreed = rev;
  }
  return agreed;
}
