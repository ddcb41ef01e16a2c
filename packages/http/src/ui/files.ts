/** Serves the page at `/_ui`. Its files hold no data: it reads the same routes as any client, with the same rights. */
import { readdir, readFile } from "node:fs/promises";
import { extname } from "node:path";
import { ApiError, isServerAdmin } from "@shardfeed/core";
import { type Call, pathParam } from "../server/call.js";
import { sendJson } from "../server/reply.js";

const DIRECTORY = new URL("../../ui/", import.meta.url);

const TYPES: ReadonlyMap<string, string> = new Map([
  [".html", "text/html; charset=utf-8"],
  [".css", "text/css; charset=utf-8"],
  [".js", "text/javascript; charset=utf-8"],
  [".svg", "image/svg+xml"],
]);

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // Makes the browser refuse any string that a script would have it parse as markup.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join("; ");

/** The page includes the sign-in form, so it is also sent as the body of the 401. */
export async function page(call: Call): Promise<void> {
  const isAdmin = isServerAdmin(await call.server.auth.authenticate(call.req, call.res));
  // A Basic challenge would open the browser's password dialog over the form.
  if (!isAdmin) call.res.setHeader("WWW-Authenticate", 'Cookie realm="shardfeed"');
  await sendFile(call, isAdmin ? 200 : 401, "index.html");
}

/** Leads from the address of Fauxton, CouchDB's own page, to ours. */
export function redirectToPage({ res }: Call): void {
  sendJson(res, 302, { location: "/_ui" }, { Location: "/_ui" });
}

export function asset(call: Call): Promise<void> {
  return sendFile(call, 200, pathParam(call, "file"));
}

async function sendFile({ res }: Call, status: number, name: string): Promise<void> {
  const type = TYPES.get(extname(name));
  if (!type || !(await readdir(DIRECTORY)).includes(name))
    throw new ApiError("not_found", "The page has no such file.");
  const body = await readFile(new URL(name, DIRECTORY));
  res.writeHead(status, {
    "Content-Type": type,
    "Content-Length": body.length,
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
  });
  res.end(body);
}
