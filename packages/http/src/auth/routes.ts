/** Sessions, and the security object of a database. */
import { ApiError, LIMITS, parseObject, parseSecurity, USERS_DATABASE } from "@shardfeed/core";
import { mediaTypeOf, readText } from "../server/body.js";
import { sendJson, sendJsonText } from "../server/reply.js";
import { type Call, databaseOf, type Route } from "../server/route.js";
import { configureAs } from "./admission.js";
import { securityTextOf } from "./rights.js";

const PRIVATE = { "Cache-Control": "no-store" };

export const ACCESS_ROUTES: readonly Route[] = [
  { path: "/_session", audience: "anyone", methods: { GET: session, POST: signIn, DELETE: signOut } },
  {
    path: "/:db/_security",
    audience: "member",
    audiences: { PUT: "databaseAdmin" },
    methods: { GET: getSecurity, PUT: putSecurity },
  },
];

async function session({ site, req, res }: Call): Promise<void> {
  const userCtx = await site.access.identify(req, res);
  const handler = /^basic /i.test(req.headers.authorization ?? "") ? "default" : "cookie";
  const info = {
    authentication_db: USERS_DATABASE,
    authentication_handlers: ["cookie", "default"],
    authenticated: userCtx.name === null ? undefined : handler,
  };
  sendJson(res, 200, { ok: true, userCtx, info }, PRIVATE);
}

async function signIn(call: Call): Promise<void> {
  const { username, name = username, password } = await signInFieldsOf(call);
  if (typeof name !== "string" || typeof password !== "string") {
    throw new ApiError("bad_request", "The body must give `name` and `password`, as strings.");
  }
  sendJson(call.res, 200, { ok: true, ...(await call.site.access.signIn(call, name, password)) }, PRIVATE);
}

async function signInFieldsOf({ req }: Call): Promise<Record<string, unknown>> {
  const type = mediaTypeOf(req);
  if (type !== "application/json" && type !== "application/x-www-form-urlencoded") {
    throw new ApiError(
      "bad_content_type",
      "Content-Type must be application/json or application/x-www-form-urlencoded",
    );
  }
  const text = await readText(req, LIMITS.signInBytesMax);
  return type === "application/json" ? parseObject(text, "The body") : Object.fromEntries(new URLSearchParams(text));
}

function signOut({ site, res }: Call): void {
  site.access.cookies.clear(res);
  sendJson(res, 200, { ok: true }, PRIVATE);
}

async function getSecurity(call: Call): Promise<void> {
  sendJsonText(call.res, 200, securityTextOf(await databaseOf(call)));
}

async function putSecurity(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const security = (await readText(call.req, LIMITS.securityBytesMax)).trim();
  parseSecurity(security);
  await configureAs(call, db, { security });
  sendJson(call.res, 200, { ok: true });
}
