/** The routes for signing in and out, and for a database's `_security` object. */
import {
  ACCESS_PROTOCOL,
  ANONYMOUS,
  ApiError,
  checkSecurity,
  hasNewAccessRules,
  LIMITS,
  parseObject,
  USERS_DATABASE,
} from "@shardfeed/core";
import { securityTextOf } from "../auth/permissions.js";
import { configureAuthorized } from "../server/authorize.js";
import { mediaTypeOf, readText } from "../server/body.js";
import { type Call, databaseOf } from "../server/call.js";
import { NO_STORE, sendJson, sendJsonText } from "../server/reply.js";

export async function session({ server, req, res, options }: Call): Promise<void> {
  const userCtx = await server.auth.authenticate(req, res);
  if (userCtx === ANONYMOUS && options.text("basic") === "true") throw new ApiError("unauthorized", "Please login.");
  const info = {
    authentication_db: USERS_DATABASE,
    authentication_handlers: server.auth.methods,
    authenticated: userCtx.name === null ? undefined : server.auth.methodOf(req),
  };
  sendJson(res, 200, { ok: true, userCtx, info }, NO_STORE);
}

export async function signIn(call: Call): Promise<void> {
  const [next, fail] = [redirectOption(call, "next"), redirectOption(call, "fail")];
  const { username, name = username, password } = await readSignInFields(call);
  if (typeof name !== "string" || typeof password !== "string") {
    throw new ApiError("bad_request", "The body must give `name` and `password`, as strings.");
  }
  try {
    const user = await call.server.auth.signIn(call.req, call.res, name, password);
    sendOrRedirect(call, { ok: true, ...user }, next);
  } catch (error) {
    if (fail === undefined || !(error instanceof ApiError) || error.code !== "unauthorized") throw error;
    sendOrRedirect(call, { error: error.code, reason: error.message }, fail);
  }
}

/** The `Location` that an option asks for. It is always a path of this server, or a link could lead a user astray. */
function redirectOption({ options }: Call, name: string): string | undefined {
  const path = options.text(name);
  if (path === undefined) return undefined;
  if (!path.startsWith("/")) throw new ApiError("bad_request", `\`${name}\` must be a path that begins with a slash.`);
  const { pathname, search, hash } = new URL(`http://localhost${path}`);
  // A browser takes what follows two slashes for a host.
  return pathname.replace(/^\/+/, "/") + search + hash;
}

function sendOrRedirect({ res }: Call, body: object, location: string | undefined): void {
  if (location === undefined) sendJson(res, 200, body, NO_STORE);
  else sendJson(res, 302, body, { ...NO_STORE, Location: location });
}

async function readSignInFields(call: Call): Promise<Record<string, unknown>> {
  const type = mediaTypeOf(call.req);
  if (type !== "application/json" && type !== "application/x-www-form-urlencoded") {
    const types = "application/json or application/x-www-form-urlencoded";
    throw new ApiError("bad_content_type", `Content-Type must be ${types}`);
  }
  const text = await readText(call, LIMITS.signInBytesMax);
  return type === "application/json" ? parseObject(text, "The body") : Object.fromEntries(new URLSearchParams(text));
}

export function signOut(call: Call): void {
  const next = redirectOption(call, "next");
  call.server.auth.cookies.clear(call.res);
  sendOrRedirect(call, { ok: true }, next);
}

export async function getSecurity(call: Call): Promise<void> {
  sendJsonText(call.res, 200, securityTextOf(await databaseOf(call)));
}

export async function putSecurity(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const security = (await readText(call, LIMITS.securityBytesMax)).trim();
  checkSecurity(security);
  if (hasNewAccessRules(security)) {
    const feature = "A security object with `viewers`, `channel_access`, `readers` or Cloudant's members";
    await call.server.service.databases.requireProtocol(ACCESS_PROTOCOL, feature);
  }
  await configureAuthorized(call, db, { security });
  sendJson(call.res, 200, { ok: true });
}
