// The client that users have: node:http with keep-alive. It has the interface of `Http` in http.js.
import { Agent, request as begin } from "node:http";
import { Response, SILENCE_MS_MAX } from "./http.js";

export class NodeHttp {
  #agent = new Agent({ keepAlive: true, timeout: SILENCE_MS_MAX });
  #address;
  #headers = { Accept: "application/json" };

  constructor(url) {
    const { hostname, port, username, password } = new URL(url);
    this.#address = { host: hostname.replace(/^\[|\]$/g, ""), port: Number(port || 80) };
    const account = Buffer.from(decodeURIComponent(`${username}:${password}`)).toString("base64");
    if (username) this.#headers.Authorization = `Basic ${account}`;
  }

  /** `text` is JSON. */
  prepare(method, path, text = "") {
    const body = method === "GET" ? undefined : Buffer.from(text);
    const about = body && { "Content-Type": "application/json", "Content-Length": body.length };
    return {
      options: { ...this.#address, agent: this.#agent, method, path, headers: { ...this.#headers, ...about } },
      body,
    };
  }

  /** Resolves with the response once it is whole. */
  send({ options, body }, response = new Response()) {
    return new Promise((resolve, reject) => {
      const request = begin(options, (message) => {
        response.status = message.statusCode;
        response.header = (name) => message.headers[name];
        message.on("data", response.onBody).on("error", reject);
        message.on("end", () => resolve(response));
      });
      request.on("timeout", () => request.destroy(new Error(`No answer for ${SILENCE_MS_MAX} ms`)));
      request.on("error", reject).end(body);
    });
  }

  /** Cuts every connection. The next request opens a new one. */
  close() {
    this.#agent.destroy();
  }
}
