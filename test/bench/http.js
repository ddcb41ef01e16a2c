// HTTP/1.1 on bare sockets. The client shares its cores with the servers, and node:http would spend more on each
// request and chunk than some of the answers cost to make.
import { connect } from "node:net";

export const SILENCE_MS_MAX = 120_000;
const CRLF = "\r\n";

/** Takes the bytes of one response in any pieces. Its body is kept in `parts`, unless `onBody` takes it. */
export class Response {
  status;
  head = "";
  parts = [];
  done = false;
  onBody;
  #chunked = false;
  #bodyLeft = 0;
  #line = "";
  #inTrailer = false;

  constructor(onBody = (part) => this.parts.push(part)) {
    this.onBody = onBody;
  }

  header(name) {
    return this.head.match(new RegExp(`^${name}: *(.*)`, "im"))?.[1];
  }

  get text() {
    return Buffer.concat(this.parts).toString();
  }

  take(bytes) {
    for (let at = 0; at < bytes.length && !this.done; ) {
      if (this.#bodyLeft > 0) {
        const part = bytes.subarray(at, at + this.#bodyLeft);
        at += part.length;
        this.#bodyLeft -= part.length;
        this.done = !this.#chunked && this.#bodyLeft === 0;
        this.onBody(part);
        continue;
      }
      const newline = bytes.indexOf(10, at);
      const end = newline < 0 ? bytes.length : newline + 1;
      this.#line += bytes.latin1Slice(at, end);
      at = end;
      if (newline < 0) return;
      this.#takeLine(this.#line);
      this.#line = "";
    }
  }

  #takeLine(line) {
    if (this.status === undefined) {
      if (line === CRLF) this.#endHead();
      else this.head += line;
    } else if (this.#inTrailer) {
      this.done = line === CRLF;
    } else if (line !== CRLF) {
      this.#bodyLeft = Number.parseInt(line, 16);
      this.#inTrailer = this.#bodyLeft === 0;
    }
  }

  #endHead() {
    this.status = Number(this.head.slice(9, 12));
    this.#bodyLeft = Number(/^content-length: *(\d+)/im.exec(this.head)?.[1] ?? 0);
    this.#chunked = this.#bodyLeft === 0 && /^transfer-encoding: *chunked/im.test(this.head);
    this.done = !this.#chunked && this.#bodyLeft === 0;
  }
}

/** Keeps its connections alive, opens one whenever all are busy, and never retries. */
export class Http {
  #address;
  #headers;
  #idle = [];
  /** Each open socket, with the exchange that it is in. */
  #exchanges = new Map();

  constructor(url) {
    const { hostname, host, port, username, password } = new URL(url);
    this.#address = { host: hostname.replace(/^\[|\]$/g, ""), port: Number(port || 80), noDelay: true };
    const account = Buffer.from(decodeURIComponent(`${username}:${password}`)).toString("base64");
    this.#headers = `Host: ${host}\r\nAccept: application/json\r\n`;
    if (username) this.#headers += `Authorization: Basic ${account}\r\n`;
  }

  /** The bytes of a request. `body` is JSON text. */
  prepare(method, path, body = "") {
    const about =
      method === "GET" ? "" : `Content-Type: application/json\r\nContent-Length: ${Buffer.byteLength(body)}\r\n`;
    return Buffer.from(`${method} ${path} HTTP/1.1\r\n${this.#headers}${about}\r\n${body}`);
  }

  /** Resolves with the response once it is whole. */
  send(request, response = new Response()) {
    return new Promise((resolve, reject) => {
      const socket = this.#idle.pop() ?? this.#open();
      this.#exchanges.set(socket, { response, resolve, reject });
      socket.write(request);
    });
  }

  /** Cuts every connection. The next request opens a new one. */
  close() {
    this.#idle = [];
    for (const socket of this.#exchanges.keys()) socket.destroy();
  }

  #open() {
    const socket = connect(this.#address);
    let cause = new Error("The connection closed before the answer was whole");
    socket.setTimeout(SILENCE_MS_MAX, () => socket.destroy(new Error(`No answer for ${SILENCE_MS_MAX} ms`)));
    socket.on("error", (error) => {
      cause = error;
    });
    socket.on("close", () => {
      this.#exchanges.get(socket).reject(cause);
      this.#exchanges.delete(socket);
      this.#idle = this.#idle.filter((other) => other !== socket);
    });
    socket.on("data", (bytes) => {
      const { response, resolve } = this.#exchanges.get(socket);
      response.take(bytes);
      if (!response.done) return;
      if (/^connection: *close/im.test(response.head)) socket.destroy();
      else this.#idle.push(socket);
      resolve(response);
    });
    return socket;
  }
}

/** Calls `work(0)`, `work(1)`, … with `width` under way at once, until `count` have begun or `ms` have passed. */
export async function inParallel({ count, width, ms = Infinity }, work) {
  const deadline = performance.now() + ms;
  const results = [];
  let next = 0;
  const worker = async () => {
    do {
      const index = next++;
      results[index] = await work(index);
    } while (next < count && performance.now() < deadline);
  };
  await Promise.all(Array.from({ length: Math.min(width, count) }, worker));
  return results;
}
