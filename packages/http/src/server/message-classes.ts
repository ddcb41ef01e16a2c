import { IncomingMessage, type ServerOptions, ServerResponse } from "node:http";
import type { Express } from "express";
import { Hold, Intake } from "./intake.js";
import type { Call, Site } from "./route.js";

type Headers = Parameters<ServerResponse["writeHead"]>[1];

/**
 * Express swaps the prototype of each request and response, which gives each its own hidden class in V8: kilobytes
 * for every open feed, and a slow look-up on every write. Made from these classes, they need no swap.
 */
export function messageClassesOf(app: Express, { env, meter, shutdown }: Site): ServerOptions {
  const intake = new Intake(env);
  class Request extends IncomingMessage {
    readonly hold = new Hold(intake);
    call: Call | undefined = undefined;
  }
  class Response<R extends IncomingMessage> extends ServerResponse<R> {
    readonly #began = env.now();

    /** Every response passes here once, so counting it takes no listener. */
    override writeHead(status: number, reason?: string | Headers, headers?: Headers): this {
      if (shutdown.announced) this.shouldKeepAlive = false;
      super.writeHead(status, reason as string | undefined, headers);
      meter.add(this.req, status, env.now() - this.#began);
      return this;
    }
  }
  app.request = Object.setPrototypeOf(Request.prototype, app.request);
  app.response = Object.setPrototypeOf(Response.prototype, app.response);
  return { IncomingMessage: Request, ServerResponse: Response };
}
