/**
 * Every route of the HTTP API, and the steps that a request goes through:
 *
 * 1. Express picks the first route whose path matches, once server/paths.ts has normalized it.
 * 2. `serve` authenticates the user (auth/) and checks them against the route's audience (server/authorize.ts).
 * 3. The handler calls the coordinator's `Service`. Every document write goes through documents/write-gate.ts, and
 *    every read through gate/read-gate.ts.
 * 4. Whatever is thrown becomes an HTTP response in `sendError` (server/errors.ts).
 *
 * Imports go one way: from the handlers in admin/, changes/, consumers/, documents/ and ui/ to server/, and
 * from there to gate/ and auth/.
 */
import { ApiError, isServerAdmin, type User } from "@shardfeed/core";
import express, { type Express, type NextFunction, type Request, type Response, Router } from "express";
import * as access from "./admin/access.js";
import * as backups from "./admin/backups.js";
import * as cluster from "./admin/cluster.js";
import * as databases from "./admin/databases.js";
import * as inspection from "./admin/inspection.js";
import * as maintenance from "./admin/maintenance.js";
import * as mirrors from "./admin/mirrors.js";
import * as reshard from "./admin/reshard.js";
import * as status from "./admin/status.js";
import { UNSUPPORTED_ROUTES } from "./admin/unsupported.js";
import { verify } from "./admin/verify.js";
import { corsMiddleware } from "./auth/origins.js";
import type { Audience } from "./auth/permissions.js";
import { changes, databaseUpdates } from "./changes/feeds.js";
import * as batches from "./consumers/batches.js";
import * as consumers from "./consumers/definitions.js";
import { deleteAttachment, getAttachment, putAttachment } from "./documents/attachments.js";
import { bulkGet } from "./documents/bulk-get.js";
import { allDocs, designDocs, localDocs } from "./documents/listings.js";
import { getDocument } from "./documents/reads.js";
import { missingRevs, revsDiff } from "./documents/revs-diff.js";
import { bulkDocuments, copyDocument, deleteDocument, postDocument, putDocument } from "./documents/writes.js";
import { authorize, currentMoment, reauthorize } from "./server/authorize.js";
import { type Call, type Handler, type Method, type Route, route, type ServerContext } from "./server/call.js";
import { sendError } from "./server/errors.js";
import { reservationOf } from "./server/intake.js";
import { checkEscapes, Options } from "./server/options.js";
import { normalizeUrl } from "./server/paths.js";
import * as ui from "./ui/files.js";

/** The routes with a reserved name, which always begins with an underscore. They are tried first. */
const RESERVED_ROUTES: readonly Route[] = [
  route("/_session", "anyone", { GET: access.session, POST: access.signIn, DELETE: access.signOut }),
  route("/:db/_security", "member", { GET: access.getSecurity, PUT: access.putSecurity }, { PUT: "databaseAdmin" }),

  route("/_live", "anyone", { GET: status.live }),
  route("/_ready", "anyone", { GET: status.ready }),
  route("/_up", "anyone", { GET: status.ready }),
  route("/_metrics", "anyone", { GET: status.metrics }),
  route("/_stats", "admin", { GET: status.stats }),
  route("/_uuids", "anyone", { GET: status.uuids }),
  route("/_ui", "anyone", { GET: ui.page }),
  route("/_ui/:file", "anyone", { GET: ui.asset }),
  route(/^\/_utils(?:\/|$)/, "anyone", { GET: ui.redirectToPage }),
  route("/_active_tasks", "admin", { GET: mirrors.activeTasks }),
  route("/_mirrors", "admin", { GET: mirrors.list }),
  route("/_mirrors/:id", "admin", { PUT: mirrors.report, DELETE: mirrors.forget }),

  route("/_membership", "admin", { GET: cluster.membership }),
  route("/_cluster", "admin", { GET: cluster.status }),
  route("/_cluster/rebalance", "admin", { POST: cluster.rebalance, DELETE: cluster.stopRebalancing }),
  route("/_cluster/nodes/:name", "admin", { GET: cluster.getNode, PUT: cluster.addNode, DELETE: cluster.removeNode }),
  route("/_cluster/nodes/:name/drain", "admin", { POST: cluster.drainNode }),
  route("/_cluster/nodes/:name/replace", "admin", { POST: cluster.replaceNode }),

  route("/_all_dbs", "admin", { GET: databases.list }),
  route("/_dbs_info", "admin", { GET: databases.infoOfListed, POST: databases.infoOfMany }),
  route("/_db_updates", "admin", { GET: databaseUpdates }),
  ...UNSUPPORTED_ROUTES,

  route("/:db/_changes", "member", { GET: changes, POST: changes }),
  route("/:db/_bulk_docs", "document", { POST: bulkDocuments }),
  route("/:db/_bulk_get", "member", { POST: bulkGet }),
  route("/:db/_revs_diff", "member", { POST: revsDiff }),
  route("/:db/_missing_revs", "member", { POST: missingRevs }),
  route("/:db/_all_docs", "member", { GET: allDocs, POST: allDocs }),
  route("/:db/_design_docs", "member", { GET: designDocs, POST: designDocs }),
  route("/:db/_local_docs", "member", { GET: localDocs, POST: localDocs }),

  route("/:db/_consumers", "unrestricted", { GET: consumers.list }),
  route(
    "/:db/_consumers/:name",
    "databaseAdmin",
    { GET: consumers.show, PUT: consumers.put, DELETE: consumers.remove },
    { GET: "unrestricted" },
  ),
  route("/:db/_consumers/:name/_take", "unrestricted", { POST: batches.take }),
  route("/:db/_consumers/:name/_ack", "unrestricted", { POST: batches.ack }),
  route("/:db/_consumers/:name/_extend", "unrestricted", { POST: batches.extend }),
  route("/:db/_consumers/:name/_release", "unrestricted", { POST: batches.release }),
  route("/:db/_consumers/:name/_parked", "unrestricted", { GET: consumers.parked }),
  route("/:db/_consumers/:name/_retry", "databaseAdmin", { POST: consumers.retry }),
  route("/:db/_consumers/:name/_reset", "databaseAdmin", { POST: consumers.reset }),

  route("/:db/_shards", "member", { GET: inspection.shards }),
  route("/:db/_shards/*id", "member", { GET: inspection.shardOfDocument }),
  route("/:db/_ranges", "member", { GET: inspection.ranges }),
  route("/:db/_channels/*name", "member", { GET: inspection.channel }),
  route("/:db/_seq/:token", "member", { GET: inspection.describeToken }),

  route("/:db/_backup", "admin", { GET: backups.head }),
  route("/:db/_backup/:range", "admin", { POST: backups.read }),
  route("/:db/_backup/:range/:blob", "admin", { GET: backups.readBlob }),
  route("/:db/_restore", "admin", { PUT: backups.begin }),
  route("/:db/_restore/:uuid", "admin", { POST: backups.finish, DELETE: backups.cancel }),
  route("/:db/_restore/:uuid/:range", "admin", { POST: backups.load }),
  route("/:db/_restore/:uuid/:range/:blob", "admin", { PUT: backups.loadBlob }),

  route("/:db/_ensure_full_commit", "member", { POST: databases.ensureFullCommit }),
  route("/:db/_compact", "databaseAdmin", { POST: maintenance.compact }),
  route("/:db/_verify", "admin", { POST: verify }),
  route("/:db/_reshard", "admin", { GET: reshard.status, POST: reshard.begin, DELETE: reshard.cancel }),
  route("/:db/_trim", "admin", { POST: maintenance.trim }),
  route("/:db/_retention", "admin", { GET: maintenance.getRetention, PUT: maintenance.putRetention }),
  route(
    "/:db/_revs_limit",
    "member",
    { GET: maintenance.getRevsLimit, PUT: maintenance.putRevsLimit },
    { PUT: "databaseAdmin" },
  ),
];

/** The routes of documents, attachments and databases, whose names the user chooses. */
const GENERAL_ROUTES: readonly Route[] = [
  route(["/:db/:id", "/:db/_design/:design", "/:db/_local/:local"], "document", {
    GET: getDocument,
    PUT: putDocument,
    DELETE: deleteDocument,
    COPY: copyDocument,
  }),
  route(["/:db/_design/:design/*name", "/:db/_local/:local/*name", "/:db/:id/*name"], "document", {
    GET: getAttachment,
    PUT: putAttachment,
    DELETE: deleteAttachment,
  }),
  route(
    "/:db",
    "member",
    { GET: databases.info, PUT: databases.create, DELETE: databases.drop, POST: postDocument },
    { PUT: "admin", DELETE: "admin", POST: "document" },
  ),
  route("/", "anyone", { GET: status.welcome }),
];

export const ROUTES: readonly Route[] = [...RESERVED_ROUTES, ...GENERAL_ROUTES];

export function createApp(server: ServerContext): Express {
  const app = express();
  app.enable("case sensitive routing").disable("x-powered-by").disable("etag").disable("query parser");
  if (server.auth.corsOrigins.length > 0) app.use(corsMiddleware(server.auth.corsOrigins));
  const reserved = routerOf(server, RESERVED_ROUTES);
  const ofDatabases = routerOf(
    server,
    RESERVED_ROUTES.filter(({ path }) => typeof path !== "string" || !path.startsWith("/_")),
  );
  app.use((req, res, next) => {
    req.url = normalizeUrl(req.url);
    // Most requests are for a document or a feed. These tests save matching them against routes that cannot be theirs.
    if (!req.url.includes("/_")) return next();
    return (/^\/[^_]/.test(req.url) ? ofDatabases : reserved)(req, res, next);
  });
  for (const each of GENERAL_ROUTES) app.all(each.path, dispatcher(server, each));
  app.use((req: Request, res: Response) => serve(server, req, res, "admin", noSuchRoute));
  app.use((error: unknown, _req: Request, res: Response, _next: NextFunction) => sendError(res, error, server.env.log));
  return app;
}

function routerOf(server: ServerContext, routes: readonly Route[]): Router {
  const router = Router({ caseSensitive: true });
  for (const each of routes) router.all(each.path, dispatcher(server, each));
  return router;
}

/** Makes the Express handler of a route, which picks our handler and the audience by the request's method. */
function dispatcher(server: ServerContext, { audience, methods, audienceByMethod }: Route): express.RequestHandler {
  const handlers = new Map(
    Object.entries(methods).map(([method, handler]) => [method, method === "GET" ? handler : releasingHold(handler)]),
  );
  if (methods.GET) handlers.set("HEAD", methods.GET);
  const allowed = [...handlers.keys()].sort().join(",");
  const wrongMethod: Handler = ({ res }) => {
    res.setHeader("Allow", allowed);
    throw new ApiError("method_not_allowed", `Only ${allowed} allowed`);
  };
  return (req, res) => {
    const method = (req.method === "HEAD" ? "GET" : req.method) as Method;
    return serve(server, req, res, audienceByMethod[method] ?? audience, handlers.get(req.method) ?? wrongMethod);
  };
}

/** A request's body and its write count against the coordinator's limits until the handler ends. */
function releasingHold(handler: Handler): Handler {
  return async (call) => {
    try {
      await handler(call);
    } finally {
      reservationOf(call.req).release();
    }
  };
}

/** Authenticates, authorizes and runs the handler. For the server's admin, the first two steps are synchronous. */
function serve(server: ServerContext, req: Request, res: Response, audience: Audience, handler: Handler): unknown {
  const authorizedAt = currentMoment(server, req);
  const serveAs = (user: User): void | Promise<void> => {
    checkEscapes(req.url);
    const options = Options.ofUrl(req.url);
    const call: Call = { server, req, res, options, user, db: undefined, authorizedAt, audience, reauthorize };
    return audience === "anyone" || isServerAdmin(user) ? handler(call) : authorize(call).then(() => handler(call));
  };
  const user = audience === "anyone" ? server.auth.ignoreCredentials(req) : server.auth.authenticate(req, res);
  return user instanceof Promise ? user.then(serveAs) : serveAs(user);
}

function noSuchRoute(): never {
  throw new ApiError("not_found", "There is no such route. A slash in a name or an id is written %2F.");
}
