/** The Express application: one layer for each route, and no middleware. */
import { ApiError, isServerAdmin } from "@shardfeed/core";
import express, { type Express, type NextFunction, type Request, type Response } from "express";
import { type Audience, refusalFor } from "./auth/rights.js";
import { sendFailure } from "./failure.js";
import { Options } from "./options.js";
import { type Call, databaseOf, type Handler, type Method, type Route, type Site } from "./route.js";
import { CHANGES_ROUTES } from "./routes/changes.js";
import { DATABASE_ROUTES } from "./routes/databases.js";
import { DB_UPDATES_ROUTES } from "./routes/db-updates.js";
import { DOCUMENT_ROUTES } from "./routes/documents.js";
import { INSPECTION_ROUTES } from "./routes/inspection.js";
import { LISTING_ROUTES } from "./routes/listings.js";
import { SERVER_ROUTES } from "./routes/root.js";
import { STATS_ROUTES } from "./routes/stats.js";

/** The first match wins, so fixed names come before `/:db` and `/:db/:id`. */
const ROUTES: readonly Route[] = [
  ...SERVER_ROUTES,
  ...STATS_ROUTES,
  ...DB_UPDATES_ROUTES,
  ...CHANGES_ROUTES,
  ...LISTING_ROUTES,
  ...INSPECTION_ROUTES,
  ...DOCUMENT_ROUTES,
  ...DATABASE_ROUTES,
];

export function createApp(site: Site): Express {
  const app = express();
  app.enable("case sensitive routing").disable("x-powered-by").disable("etag").disable("query parser");
  for (const route of ROUTES) app.all(route.path, dispatcherOf(site, route));
  app.use((req: Request, res: Response) => serve(site, req, res, "admin", noSuchRoute));
  app.use((error: unknown, _req: Request, res: Response, _next: NextFunction) => sendFailure(res, error, site.env.log));
  return app;
}

function dispatcherOf(site: Site, { audience, audiences, methods }: Route): (req: Request, res: Response) => unknown {
  const handlers = new Map<string, Handler>(Object.entries(methods));
  if (methods.GET) handlers.set("HEAD", methods.GET);
  const allowed = [...handlers.keys()].sort().join(",");
  const wrongMethod: Handler = ({ res }) => {
    res.setHeader("Allow", allowed);
    throw new ApiError("method_not_allowed", `Only ${allowed} allowed`);
  };
  return (req, res) => {
    const method = (req.method === "HEAD" ? "GET" : req.method) as Method;
    return serve(site, req, res, audiences?.[method] ?? audience, handlers.get(req.method) ?? wrongMethod);
  };
}

/** The server's admin is served without a wait. */
function serve(site: Site, req: Request, res: Response, audience: Audience, handler: Handler): void | Promise<void> {
  const user = site.access.identify(req);
  const call: Call = { site, req, res, options: Options.ofUrl(req.url), user, audience };
  return isServerAdmin(user) ? handler(call) : serveUser(call, handler);
}

async function serveUser(call: Call, handler: Handler): Promise<void> {
  const { user, audience } = call;
  const db = audience === "anyone" || audience === "admin" ? undefined : await databaseOf(call);
  const refusal = refusalFor(user, audience, db);
  if (refusal) throw refusal;
  return handler(call);
}

function noSuchRoute(): never {
  throw new ApiError("not_found", "There is no such route. A slash in a name or an id is written %2F.");
}
