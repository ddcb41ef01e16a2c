/** What a route is, and what its handlers are given. */
import { type DatabaseRecord, type Env, isServerAdmin, USERS_DATABASE, type User } from "@shardfeed/core";
import type { Request, Response } from "express";
import type { Service } from "../service.js";
import type { Access } from "./access.js";
import { ensureUsersDatabase } from "./auth/accounts.js";
import type { Audience } from "./auth/rights.js";
import type { Meter } from "./meter.js";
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
  readonly user: User;
  /** What the route asked of `user`. */
  readonly audience: Audience;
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

/** A decoded part of the path. The slashes in a wildcard are kept. */
export function pathPart({ req }: Call, name: string): string {
  const part = req.params[name] ?? "";
  return typeof part === "string" ? part : part.join("/");
}

export function databaseOf(call: Call): Promise<DatabaseRecord> {
  const { service } = call.site;
  const name = pathPart(call, "db");
  return name === USERS_DATABASE && isServerAdmin(call.user)
    ? ensureUsersDatabase(service)
    : service.databases.get(name);
}
