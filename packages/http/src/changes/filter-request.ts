/** Builds the `req` argument of a filter function. The sandbox decodes its body and keys, and respells its headers. */
import { type DatabaseRecord, mentions, type Script } from "@shardfeed/core";
import { scriptContext } from "../auth/permissions.js";
import type { Call } from "../server/call.js";

/** Hidden from scripts, whose author could otherwise learn a reader's password from the script's errors. */
const SECRET_HEADER = /auth(?!ors?\b)|cookie|token|secret|api-?key/i;
/** A browser also sends the cookies of other applications on the same host, so more names are hidden among them. */
const SECRET_COOKIE =
  /auth(?!ors?\b)|token|secret|key|sess|sid\b|jwt|[cx]srf|pass|login|remember|identity|credential|saml|oidc|^__/i;
/** A long value is taken for a credential, whatever the cookie is called. */
const COOKIE_LENGTH_MAX = 64;
/** Counting needs an answer from every range, so it is done only for a script that may look at the counts. */
const READS_COUNTS = /(?<!\bdoc\.)\binfo\b(?!\.db_name)/;
/** The addresses from which CouchDB believes `X-Forwarded-For`. */
const PROXY_ADDRESS = /^(?:127\.|10\.|192\.168\.|172\.(?:1[6-9]|2\d|3[01])\.|::1$)/;

/** Returns JSON. */
export async function filterRequest(call: Call, db: DatabaseRecord, script: Script, body: string): Promise<string> {
  const { method, originalUrl, rawHeaders, headers } = call.req;
  const queryAt = originalUrl.indexOf("?");
  const { userCtx, security } = scriptContext(call.user, db);
  return JSON.stringify({
    method,
    id: null,
    path: [db.name, "_changes"],
    raw_path: originalUrl,
    requested_path: originalUrl.split("/").filter(Boolean).map(decodeSegment),
    query: Object.fromEntries(new URLSearchParams(queryAt < 0 ? "" : originalUrl.slice(queryAt + 1))),
    headers: visibleHeaders(rawHeaders),
    cookie: visibleCookies(headers.cookie ?? ""),
    body: method === "POST" ? body : "undefined",
    // A feed takes only JSON, so there is never a form.
    form: {},
    peer: peerOf(call),
    userCtx,
    secObj: security,
    info: await describeDatabase(call, db, script),
  });
}

/** Decodes as leniently as a query is decoded. As in CouchDB, the last segment of the path includes the query. */
function decodeSegment(segment: string): string {
  return new URLSearchParams(`=${segment.replaceAll("&", "%26")}`).get("") ?? "";
}

/** The values of a repeated header are joined, and appear under each spelling that it was sent with. */
function visibleHeaders(rawHeaders: readonly string[]): Record<string, string> {
  const values = new Map<string, string[]>();
  const spellings = new Map<string, string[]>();
  for (const [index, name] of rawHeaders.entries()) {
    if (index % 2 === 1 || SECRET_HEADER.test(name)) continue;
    const list = values.get(name.toLowerCase()) ?? [];
    list.push(rawHeaders[index + 1] as string);
    values.set(name.toLowerCase(), list);
    spellings.set(name, list);
  }
  return Object.fromEntries([...spellings].map(([name, list]) => [name, list.join(", ")]));
}

/** As in CouchDB, a value loses its quotes and keeps its percent escapes, and the last of one name counts. */
function visibleCookies(header: string): Record<string, string> {
  const cookies = header.split(";").flatMap((pair) => {
    const at = pair.indexOf("=");
    const name = pair.slice(0, Math.max(at, 0)).trim();
    const quoted = pair.slice(at + 1).trim();
    const value = quoted.replace(/^"(.*)"$/, "$1");
    return name && !SECRET_COOKIE.test(name) && value.length <= COOKIE_LENGTH_MAX ? [[name, value]] : [];
  });
  return Object.fromEntries(cookies);
}

function peerOf({ req }: Call): string {
  const address = (req.socket.remoteAddress ?? "").replace(/^::ffff:/, "");
  const forwarded = req.get("x-forwarded-for")?.split(",").at(-1)?.trim();
  return forwarded && PROXY_ADDRESS.test(address) ? forwarded : address;
}

/** CouchDB describes one shard to a filter, so its sequence numbers are plain numbers. */
async function describeDatabase({ server }: Call, db: DatabaseRecord, script: Script): Promise<object> {
  if (!mentions(script, READS_COUNTS)) return { db_name: db.name };
  const { documents, deleted, updateSeq, sizes } = await server.service.inspector.info(db);
  const seq = Number.parseInt(updateSeq, 10);
  return {
    db_name: db.name,
    uuid: db.uuid,
    doc_count: documents,
    doc_del_count: deleted,
    update_seq: seq,
    committed_update_seq: seq,
    purge_seq: 0,
    compact_running: server.service.maintenance.isCompacting(db),
    sizes,
    instance_start_time: String(Math.floor(db.createdAt / 1000)),
    props: {},
  };
}
