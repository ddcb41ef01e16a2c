import { IncomingMessage, type ServerOptions, ServerResponse } from "node:http";
import type { Express } from "express";

/**
 * Express swaps the prototype of each request and response, which gives each its own hidden class in V8: kilobytes
 * for every open feed, and a slow look-up on every write. Made from these classes, they need no swap.
 */
export function messageClassesOf(app: Express): ServerOptions {
  class Request extends IncomingMessage {}
  class Response<R extends IncomingMessage> extends ServerResponse<R> {}
  app.request = Object.setPrototypeOf(Request.prototype, app.request);
  app.response = Object.setPrototypeOf(Response.prototype, app.response);
  return { IncomingMessage: Request, ServerResponse: Response };
}
