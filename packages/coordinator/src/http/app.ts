/** The Express application: one layer for each route, and no middleware. */
import { ApiError } from "@shardfeed/core";
import express, { type Express, type NextFunction, type Request, type Response } from "express";
import type { Guard } from "./access.js";
import { sendFailure } from "./failure.js";
import { Options } from "./options.js";
import type { Handler, Route, Site } from "./route.js";
import { CHANGES_ROUTES } from "./routes/changes.js";
import { DATABASE_ROUTES } from "./routes/databases.js";
import { DOCUMENT_ROUTES } from "./routes/documents.js";
import { INSPECTION_ROUTES } from "./routes/inspection.js";
import { LISTING_ROUTES } from "./routes/listings.js";
import { SERVER_ROUTES } from "./routes/root.js";

/** The first match wins, so fixed names come before `/:db` and `/:db/:id`. */
const ROUTES: readonly Route[] = [
  ...SERVER_ROUTES,
  ...CHANGES_ROUTES,
  ...LISTING_ROUTES,
  ...INSPECTION_ROUTES,
  ...DOCUMENT_ROUTES,
  ...DATABASE_ROUTES,
];

export function createApp(site: Site, guard: Guard): Express {
  const app = express();
  app.enable("case sensitive routing").disable("x-powered-by").disable("etag").disable("query parser");
  for (const { path, audience, methods } of ROUTES) {
    const handlers = new Map<string, Handler>(Object.entries(methods));
    if (methods.GET) handlers.set("HEAD", methods.GET);
    const allowed = [...handlers.keys()].sort().join(",");
    app.all(path, (req, res) => {
      guard(req, audience);
      const handler = handlers.get(req.method);
      if (handler) return handler({ site, req, res, options: Options.ofUrl(req.url) });
      res.setHeader("Allow", allowed);
      throw new ApiError("method_not_allowed", `Only ${allowed} allowed`);
    });
  }
  app.use((req: Request) => {
    guard(req, "admin");
    throw new ApiError("not_found", "There is no such route. A slash in a name or an id is written %2F.");
  });
  app.use((error: unknown, _req: Request, res: Response, _next: NextFunction) => sendFailure(res, error, site.env.log));
  return app;
}
