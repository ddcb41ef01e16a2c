/**
 * The classes from which Node makes requests and responses. Express would otherwise swap the prototype of each, which
 * gives each its own hidden class in V8. That costs kilobytes for every open feed, and a slow look-up on every write.
 */
import { IncomingMessage, type ServerOptions, ServerResponse } from "node:http";
import type { Express } from "express";
import type { ServerContext } from "./call.js";
import { RequestBudget, Reservation } from "./intake.js";

type Headers = Parameters<ServerResponse["writeHead"]>[1];

export function messageClasses(app: Express, { env, metrics, shutdown }: ServerContext): ServerOptions {
  const intake = new RequestBudget(env);
  class Request extends IncomingMessage {
    readonly hold = new Reservation(intake);
  }
  class Response<R extends IncomingMessage> extends ServerResponse<R> {
    readonly #began = env.now();

    /** Every response passes here exactly once, so the metrics need no event listener. */
    override writeHead(status: number, reason?: string | Headers, headers?: Headers): this {
      if (shutdown.announced) this.shouldKeepAlive = false;
      super.writeHead(status, reason as string | undefined, headers);
      metrics.add(this.req, status, env.now() - this.#began);
      return this;
    }
  }
  app.request = Object.setPrototypeOf(Request.prototype, app.request);
  app.response = Object.setPrototypeOf(Response.prototype, app.response);
  return { IncomingMessage: Request, ServerResponse: Response };
}
