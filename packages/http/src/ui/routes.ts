/** The page at `/_ui`. Its files hold no data: it reads the same routes as any client, with the same rights. */
import { readdir, readFile } from "node:fs/promises";
import { extname } from "node:path";
import { ApiError, isServerAdmin } from "@shardfeed/core";
import { type Call, pathPart, type Route } from "../server/route.js";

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

export const UI_ROUTES: readonly Route[] = [
  { path: "/_ui", audience: "anyone", methods: { GET: page } },
  { path: "/_ui/:file", audience: "anyone", methods: { GET: asset } },
];

/** The page is also the sign-in form, so it is the body of its own refusal. */
async function page(call: Call): Promise<void> {
  const admitted = isServerAdmin(await call.site.access.identify(call.req, call.res));
  // A Basic challenge would open the browser's password dialog over the form.
  if (!admitted) call.res.setHeader("WWW-Authenticate", 'Cookie realm="shardfeed"');
  await sendFile(call, admitted ? 200 : 401, "index.html");
}

function asset(call: Call): Promise<void> {
  return sendFile(call, 200, pathPart(call, "file"));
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
