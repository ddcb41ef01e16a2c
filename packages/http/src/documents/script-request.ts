/** What a design document's functions are told of a request. */
import type { DatabaseRecord } from "@shardfeed/core";
import { securityTextOf } from "../auth/rights.js";
import type { Call } from "../server/route.js";

/** Whoever wrote the script could otherwise learn a reader's password from its errors. */
const SECRET_HEADER = /auth|cookie|token|secret|api-?key/i;

export function userContextOf({ user }: Call, db: DatabaseRecord): object {
  return { db: db.name, name: user.name, roles: user.roles };
}

export function securityObjectOf(db: DatabaseRecord): object {
  return JSON.parse(securityTextOf(db)) as object;
}

/** A filter's `req`, as JSON. */
export function filterRequestOf(call: Call, db: DatabaseRecord, body: string): string {
  const { method, originalUrl, rawHeaders } = call.req;
  const mark = originalUrl.indexOf("?");
  const headers = rawHeaders.flatMap((name, index) =>
    index % 2 === 0 && !SECRET_HEADER.test(name) ? [[name, rawHeaders[index + 1]]] : [],
  );
  return JSON.stringify({
    method,
    path: [db.name, "_changes"],
    query: Object.fromEntries(new URLSearchParams(mark < 0 ? "" : originalUrl.slice(mark + 1))),
    headers: Object.fromEntries(headers),
    body: method === "POST" ? body : "undefined",
    userCtx: userContextOf(call, db),
    secObj: securityObjectOf(db),
    info: { db_name: db.name },
  });
}
