/** The Express application: one layer for each route, and no middleware unless CORS is on. */
import { ApiError, isServerAdmin, type User } from "@shardfeed/core";
import express, { type Express, type NextFunction, type Request, type Response } from "express";
import { CLUSTER_ROUTES } from "./admin/cluster.js";
import { DATABASE_ROUTES } from "./admin/databases.js";
import { INSPECTION_ROUTES } from "./admin/inspection.js";
import { MAINTENANCE_ROUTES } from "./admin/maintenance.js";
import { MONITORING_ROUTES } from "./admin/monitoring.js";
import { RETENTION_ROUTES } from "./admin/retention.js";
import { SERVER_ROUTES } from "./admin/root.js";
import { UNSUPPORTED_ROUTES } from "./admin/unsupported.js";
import { admit, momentOf } from "./auth/admission.js";
import { corsFor } from "./auth/origins.js";
import type { Audience } from "./auth/rights.js";
import { ACCESS_ROUTES } from "./auth/routes.js";
import { CHANGES_ROUTES } from "./changes/changes.js";
import { DB_UPDATES_ROUTES } from "./changes/db-updates.js";
import { LISTING_ROUTES } from "./documents/listings.js";
import { REPLICATION_ROUTES } from "./documents/replication.js";
import { DOCUMENT_ROUTE, DOCUMENT_ROUTES } from "./documents/routes.js";
import { sendFailure } from "./server/errors.js";
import { holdOf } from "./server/intake.js";
import { checkEscapes, Options } from "./server/options.js";
import type { Call, Handler, Method, Route, Site } from "./server/route.js";
import { UI_ROUTES } from "./ui/routes.js";

/** The first match wins, so fixed names come before `/:db` and `/:db/:id`. */
export const ROUTES: readonly Route[] = [
  ...SERVER_ROUTES,
  ...ACCESS_ROUTES,
  ...MONITORING_ROUTES,

  ...UI_ROUTES,
  ...CLUSTER_ROUTES,
  ...DB_UPDATES_ROUTES,
  ...UNSUPPORTED_ROUTES,
  ...CHANGES_ROUTES,
  ...LISTING_ROUTES,
  ...INSPECTION_ROUTES,
  ...RETENTION_ROUTES,
  ...REPLICATION_ROUTES,
  ...MAINTENANCE_ROUTES,
  ...DOCUMENT_ROUTES,
  ...DATABASE_ROUTES,
];

export function createApp(site: Site): Express {
  const app = express();
  app.enable("case sensitive routing").disable("x-powered-by").disable("etag").disable("query parser");
  if (site.access.origins.length > 0) app.use(corsFor(site.access.origins));
  const toDocument = dispatcherOf(site, DOCUMENT_ROUTE);
  // Every fixed name begins with an underscore, so the commonest request need not be tried against them all.
  app.all(DOCUMENT_ROUTE.path, (req, res, next) => (req.url.includes("/_") ? next() : toDocument(req, res)));
  for (const route of ROUTES) app.all(route.path, dispatcherOf(site, route));
  app.use((req: Request, res: Response) => serve(site, req, res, "admin", noSuchRoute));
  app.use((error: unknown, _req: Request, res: Response, _next: NextFunction) => sendFailure(res, error, site.env.log));
  return app;
}

function dispatcherOf(site: Site, { audience, audiences, methods }: Route): (req: Request, res: Response) => unknown {
  const handlers = new Map(
    Object.entries(methods).map(([method, handler]) => [method, method === "GET" ? handler : releasing(handler)]),
  );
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

function releasing(handler: Handler): Handler {
  return async (call) => {
    try {
      await handler(call);
    } finally {
      holdOf(call.req).release();
    }
  };
}

/** The server's admin is served without a wait. */
function serve(site: Site, req: Request, res: Response, audience: Audience, handler: Handler): void | Promise<void> {
  const checked = momentOf(site, req);
  const serveAs = (user: User): void | Promise<void> => {
    checkEscapes(req.url);
    const call: Call = { site, req, res, options: Options.ofUrl(req.url), user, db: undefined, checked, audience };
    (req as Request & { call: Call }).call = call;
    return audience === "anyone" || isServerAdmin(user) ? handler(call) : admit(call).then(() => handler(call));
  };
  const user = audience === "anyone" ? site.access.ignoreCredentials(req) : site.access.identify(req, res);
  return user instanceof Promise ? user.then(serveAs) : serveAs(user);
}

function noSuchRoute(): never {
  throw new ApiError("not_found", "There is no such route. A slash in a name or an id is written %2F.");
}
