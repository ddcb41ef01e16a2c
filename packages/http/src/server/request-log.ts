/** Logs each request when its response ends. It takes no body, no credentials, and only the harmless part of a query. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { type Env, type Logger, loggedUrl, type User } from "@shardfeed/core";
import type { SignInMethod } from "../auth/authenticator.js";

export class RequestLog {
  readonly #signIns = new WeakMap<IncomingMessage, { readonly user: string | null; readonly auth: SignInMethod }>();

  constructor(
    private readonly log: Logger,
    private readonly env: Env,
  ) {}

  /** Only a proven name is logged, because people type their passwords into the field for the name. */
  readonly signedIn = (req: IncomingMessage, { name }: User, auth: SignInMethod): void => {
    this.#signIns.set(req, { user: name, auth });
  };

  /** Call before the request is routed, since routing rewrites its URL. */
  add(req: IncomingMessage, res: ServerResponse, address: string): void {
    const { method, url = "" } = req;
    const began = this.env.now();
    res.once("close", () => {
      const fields = {
        method,
        ...loggedUrl(url),
        status: res.headersSent ? res.statusCode : null,
        ...(this.#signIns.get(req) ?? { user: null }),
        address,
        ms: Math.round(this.env.now() - began),
        ...(!res.writableFinished && { aborted: true }),
      };
      this.log.info(fields, "request");
    });
  }
}
