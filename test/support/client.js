// The HTTP client of the tests. It never retries, so that a test sees every failure.
import { request } from "node:http";
import { text as readText } from "node:stream/consumers";
import { WAIT_MS_MAX } from "./until.js";

/**
 * @typedef {Record<string, unknown> | [string, string][]} Query Each value is sent as its `String()`.
 * @typedef {{ body?: unknown, query?: Query, headers?: import("node:http").OutgoingHttpHeaders }} RequestOptions
 */

/**
 * @template Body
 * @typedef {object} Answer
 * @property {number | undefined} status
 * @property {import("node:http").IncomingHttpHeaders} headers
 * @property {string} text
 * @property {Body} body The parsed text, or undefined if that is not JSON. The caller states its type.
 */

export class Client {
  /**
   * @param {string} url
   * @param {{ auth?: string }} [options] `auth` is `user:password`.
   */
  constructor(url, { auth } = {}) {
    this.url = url;
    this.auth = auth;
  }

  /**
   * Resolves with the response as soon as its headers arrive. A string or Buffer `body` is sent as it is.
   * @param {string} method
   * @param {string} path
   * @param {RequestOptions} [options]
   * @returns {Promise<import("node:http").IncomingMessage>}
   */
  open(method, path, { body, query, headers } = {}) {
    const search = query ? `?${new URLSearchParams(/** @type {Record<string, string>} */ (query))}` : "";
    const raw = body === undefined || typeof body === "string" || Buffer.isBuffer(body);
    const options = {
      method,
      path: path + search,
      auth: this.auth,
      headers: { ...(body === undefined ? {} : { "content-type": "application/json" }), ...headers },
      timeout: WAIT_MS_MAX,
    };
    return new Promise((resolve, reject) => {
      const outgoing = request(this.url, options, resolve).on("error", reject);
      outgoing.on("timeout", () => outgoing.destroy(new Error(`${method} ${path} went silent`)));
      outgoing.end(raw ? body : JSON.stringify(body));
    });
  }

  /**
   * Resolves with the whole answer, whatever its status.
   * @template [Body=unknown]
   * @param {string} method
   * @param {string} path
   * @param {RequestOptions} [options]
   * @returns {Promise<Answer<Body>>}
   */
  async request(method, path, options) {
    const response = await this.open(method, path, options);
    const text = await readText(response);
    const isJson = text !== "" && response.headers["content-type"]?.startsWith("application/json");
    return {
      status: response.statusCode,
      headers: response.headers,
      text,
      body: isJson ? JSON.parse(text) : undefined,
    };
  }

  /** @type {<Body>(path: string, query?: Query) => Promise<Answer<Body>>} */
  get(path, query) {
    return this.request("GET", path, { query });
  }

  /** @type {<Body>(path: string, body?: unknown, query?: Query) => Promise<Answer<Body>>} */
  put(path, body, query) {
    return this.request("PUT", path, { body, query });
  }

  /** @type {<Body>(path: string, body?: unknown, query?: Query) => Promise<Answer<Body>>} */
  post(path, body, query) {
    return this.request("POST", path, { body, query });
  }

  /** @type {<Body>(path: string, query?: Query) => Promise<Answer<Body>>} */
  delete(path, query) {
    return this.request("DELETE", path, { query });
  }

  /**
   * Resolves with the body of a GET, which must answer 200.
   * @template [Body=unknown]
   * @param {string} path
   * @param {Query} [query]
   * @returns {Promise<Body>}
   */
  async read(path, query) {
    const { status, text, body } = await this.get(path, query);
    if (status !== 200) throw new Error(`GET ${path} answered ${status}: ${text}`);
    return /** @type {Body} */ (body);
  }
}
