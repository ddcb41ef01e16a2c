/** Defines a route, and the `Call` that its handler receives for each request. */
import { type DatabaseRecord, type Env, isServerAdmin, USERS_DATABASE, type User } from "@shardfeed/core";
import type { Request, Response } from "express";
import { ensureUsersDatabase } from "../auth/accounts.js";
import type { Authenticator } from "../auth/authenticator.js";
import type { Audience } from "../auth/permissions.js";
import type { ReadableDocuments } from "../gate/member-documents.js";
import type { ReadGate, UngatedService } from "../gate/read-gate.js";
import type { RequestMetrics } from "./metrics.js";
import type { Options } from "./options.js";
import type { Shutdown } from "./shutdown.js";

/** What all requests share. */
export interface ServerContext {
  readonly service: UngatedService;
  readonly gate: ReadGate;
  readonly env: Env;
  readonly version: string;
  readonly shutdown: Shutdown;
  readonly auth: Authenticator;
  readonly metrics: RequestMetrics;
}

/** One request, with its response and its user. */
export interface Call {
  readonly server: ServerContext;
  readonly req: Request;
  readonly res: Response;
  readonly options: Options;
  /** Who may use the route. */
  readonly audience: Audience;
  /** The user as of the latest authorization. `reauthorize` updates this member and the next two. */
  user: User;
  /** The route's database, once it has been looked up. Later records always have the same uuid. */
  db: DatabaseRecord | undefined;
  /** When the latest authorization began. */
  authorizedAt: Moment;
  /** The function of authorize.ts, which imports this file. */
  readonly reauthorize: (call: Call) => Promise<void> | undefined;
}

/** A time, and how many bytes the request's connection had received by then. */
export interface Moment {
  readonly atMs: number;
  readonly bytesRead: number;
}

export type Handler = (call: Call) => void | Promise<void>;

export type Method = "GET" | "PUT" | "POST" | "DELETE" | "COPY";

export interface Route {
  /** In Express's syntax. */
  readonly path: string | string[] | RegExp;
  readonly audience: Audience;
  /** `GET` also answers `HEAD`. */
  readonly methods: Readonly<Partial<Record<Method, Handler>>>;
  /** Overrides `audience` for some of the methods. */
  readonly audienceByMethod: Readonly<Partial<Record<Method, Audience>>>;
}

export function route(
  path: Route["path"],
  audience: Audience,
  methods: Route["methods"],
  audienceByMethod: Route["audienceByMethod"] = {},
): Route {
  return { path, audience, methods, audienceByMethod };
}

/** A decoded parameter of the route's path. The slashes in a wildcard are kept. */
export function pathParam({ req }: Call, name: string): string {
  const part = req.params[name] ?? "";
  return typeof part === "string" ? part : part.join("/");
}

/** The documents as the request's user may see them. Call it after reading the body, when the user may have changed. */
export function documentsOf(call: Call, db: DatabaseRecord): ReadableDocuments {
  return call.server.gate.documents(call.user, call.db ?? db, async () => {
    await call.reauthorize(call);
    return { user: call.user, db: call.db ?? db };
  });
}

/** The route's database. It is looked up once, so a request never acts on a later database of the same name. */
export async function databaseOf(call: Call): Promise<DatabaseRecord> {
  const { service } = call.server;
  const name = pathParam(call, "db");
  call.db ??= await (name === USERS_DATABASE && isServerAdmin(call.user)
    ? ensureUsersDatabase(service)
    : service.databases.get(name));
  return call.db;
}
