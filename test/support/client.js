import { request } from "node:http";
import { text as readText } from "node:stream/consumers";

const SILENCE_MS_MAX = 60_000;

/** A JSON client that never retries, so that a test sees every failure. */
export class Client {
  /** `auth` is `user:password`. */
  constructor(url, { auth } = {}) {
    this.url = url;
    this.auth = auth;
  }

  /** Resolves with the response as soon as its headers arrive. A string or Buffer `body` is sent as it is. */
  open(method, path, { body, query, headers } = {}) {
    const search = query ? `?${new URLSearchParams(query)}` : "";
    const raw = body === undefined || typeof body === "string" || Buffer.isBuffer(body);
    const options = {
      method,
      path: path + search,
      auth: this.auth,
      headers: { ...(body === undefined ? {} : { "content-type": "application/json" }), ...headers },
      timeout: SILENCE_MS_MAX,
    };
    return new Promise((resolve, reject) => {
      const outgoing = request(this.url, options, resolve).on("error", reject);
      outgoing.on("timeout", () => outgoing.destroy(new Error(`${method} ${path} went silent`)));
      outgoing.end(raw ? body : JSON.stringify(body));
    });
  }

  /** Resolves with `{ status, headers, text, body }`, whatever the status. */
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

  get(path, query) {
    return this.request("GET", path, { query });
  }

  put(path, body, query) {
    return this.request("PUT", path, { body, query });
  }

  post(path, body, query) {
    return this.request("POST", path, { body, query });
  }

  delete(path, query) {
    return this.request("DELETE", path, { query });
  }

  /** The body of a GET that has to answer 200. */
  async read(path, query) {
    const { status, text, body } = await this.get(path, query);
    if (status !== 200) throw new Error(`GET ${path} answered ${status}: ${text}`);
    return body;
  }
}
