// The HTTP client of one case. It uses `node:http`, because `fetch` would add headers, rewrite paths and decode bodies.
import http from "node:http";
import https from "node:https";
import { buffer } from "node:stream/consumers";
import { decodeBody } from "./bodies.js";

export class Connection {
  /** The latest request and its answer, for the report of a failure. */
  latest = { request: "none" };
  #url;
  #transport;
  #agent;
  #isClosed = false;

  /** `url` holds the name and password of a server admin. */
  constructor(url) {
    this.#url = new URL(url);
    this.#transport = this.#url.protocol === "https:" ? https : http;
    this.#agent = new this.#transport.Agent({ keepAlive: true });
  }

  /** Resolves to the whole response. */
  async send(method, path, options) {
    const opening = this.open(method, path, options);
    const exchange = this.latest;
    const message = await opening;
    const response = { status: message.statusCode, ...decodeBody(message.headers, await buffer(message)) };
    this.latest = Object.assign(exchange, { response });
    return response;
  }

  /** Resolves as soon as the headers have arrived. A `body` is sent as JSON, unless it is a string or a Buffer. */
  open(method, path, { as, headers, body } = {}) {
    if (this.#isClosed) throw new Error("the case is over");
    const payload = typeof body === "string" || Buffer.isBuffer(body) ? body : JSON.stringify(body);
    this.latest = { request: `${method} ${path}`, payload };
    const options = {
      method,
      path: this.#url.pathname.replace(/\/$/, "") + path,
      agent: this.#agent,
      headers: {
        accept: "application/json",
        ...(payload !== undefined && { "content-type": "application/json" }),
        ...this.#credentials(as),
        ...headers,
      },
    };
    return new Promise((resolve, reject) => {
      this.#transport.request(this.#url.origin, options, resolve).on("error", reject).end(payload);
    });
  }

  close() {
    this.#isClosed = true;
    this.#agent.destroy();
  }

  /** `as` is an account, the response to a login, null for an anonymous client, or undefined for the admin. */
  #credentials(as) {
    if (as === null) return {};
    if (as?.headers) return { cookie: as.headers["set-cookie"].join("\n").match(/^AuthSession=[^;]*/m)[0] };
    const { username, password } = this.#url;
    const pair = as ? `${as.name}:${as.password}` : decodeURIComponent(`${username}:${password}`);
    return { authorization: `Basic ${Buffer.from(pair).toString("base64")}` };
  }
}
