/** What a route is, and what its handlers are given. */
import type { IncomingMessage } from "node:http";
import type { Service } from "@shardfeed/coordinator";
import { type DatabaseRecord, type Env, isServerAdmin, USERS_DATABASE, type User } from "@shardfeed/core";
import type { Request, Response } from "express";
import type { Access } from "../auth/access.js";
import { ensureUsersDatabase } from "../auth/accounts.js";
import type { Audience } from "../auth/rights.js";
import type { Meter } from "./metrics.js";
import type { Options } from "./options.js";
import type { Shutdown } from "./shutdown.js";

/** What all requests share. */
export interface Site {
  readonly service: Service;
  readonly env: Env;
  readonly version: string;
  readonly shutdown: Shutdown;
  readonly access: Access;
  readonly meter: Meter;
}

/** One request. */
export interface Call {
  readonly site: Site;
  readonly req: Request;
  readonly res: Response;
  readonly options: Options;
  /** As of the last check of the request's rights, which `readmit` repeats. */
  user: User;
  /** The route's database as of that check, once it has been looked up. Its uuid never changes. */
  db: DatabaseRecord | undefined;
  /** When that check began. */
  checked: Moment;
  /** What the route asked of `user`. */
  readonly audience: Audience;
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
  /** The methods that have another audience. */
  readonly audiences?: Readonly<Partial<Record<Method, Audience>>>;
  /** `GET` also answers `HEAD`. */
  readonly methods: Readonly<Partial<Record<Method, Handler>>>;
}

/** Every request that has reached a handler has one: see `messageClassesOf`. */
export function callOf(req: IncomingMessage): Call {
  return (req as IncomingMessage & { call: Call }).call;
}

/** A decoded part of the path. The slashes in a wildcard are kept. */
export function pathPart({ req }: Call, name: string): string {
  const part = req.params[name] ?? "";
  return typeof part === "string" ? part : part.join("/");
}

/** The name is resolved once, so a request never acts on a later database of the same name. */
export async function databaseOf(call: Call): Promise<DatabaseRecord> {
  const { service } = call.site;
  const name = pathPart(call, "db");
  call.db ??= await (name === USERS_DATABASE && isServerAdmin(call.user)
    ? ensureUsersDatabase(service)
    : service.databases.get(name));
  return call.db;
}
