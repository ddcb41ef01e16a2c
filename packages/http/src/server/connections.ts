/** Handles a connection before Node has parsed a request on it, and when Node cannot parse one. */
import type { Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import type { ServerContext } from "./call.js";
import { sendParserError } from "./errors.js";

const FIRST_BYTES_TIMEOUT_MS_MIN = 60_000;
/** Closing a socket with unread input resets it, and the client may then lose the error. So closing waits this long. */
const LINGER_MS = 1000;

/**
 * `curl` sends a query as it was pasted, typographic quotes and all, and Node's parser refuses any byte above ASCII.
 * So the first request line of a connection is percent-encoded before the parser is given the socket.
 */
export function acceptRawUrls(server: Server, { env, shutdown }: ServerContext): void {
  const parsers = server.listeners("connection");
  // A load balancer may open a connection ahead of need, and hold it for as long as one that it has used.
  const timeoutMs = Math.max(FIRST_BYTES_TIMEOUT_MS_MIN, server.keepAliveTimeout);
  server.removeAllListeners("connection").on("connection", (socket: Socket) => {
    const destroy = (): void => void socket.destroy();
    const cancelTimeout = env.after(timeoutMs, destroy);
    const stopListening = shutdown.listen(destroy);
    const release = (): void => {
      cancelTimeout();
      stopListening();
      socket.off("error", destroy).off("end", destroy).off("close", release);
    };
    socket.on("error", destroy).on("end", destroy).on("close", release);
    socket.once("data", (chunk: Buffer) => {
      release();
      socket.pause().unshift(escapeFirstLine(chunk));
      for (const parser of parsers) parser.call(server, socket);
      socket.resume();
    });
  });
}

function escapeFirstLine(chunk: Buffer): Buffer {
  const newline = chunk.indexOf("\n");
  const line = chunk.toString("latin1", 0, newline < 0 ? chunk.length : newline);
  const escaped = line.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16)}`);
  return escaped === line ? chunk : Buffer.concat([Buffer.from(escaped, "latin1"), chunk.subarray(line.length)]);
}

/** Answers malformed HTTP with a JSON error, as every client expects. Node would send a bare status. */
export function explainParserErrors(server: Server, { env }: ServerContext): void {
  const responses = new WeakMap<Duplex, ServerResponse>();
  server.on("request", (req, res) => responses.set(req.socket, res));
  server.on("clientError", (error, socket) => {
    // The parser repeats its error for each further chunk of a request that has been refused.
    if (socket.writableEnded) return;
    const latest = responses.get(socket);
    if (!socket.writable || (latest?.headersSent && !latest.writableFinished)) {
      socket.destroy();
      return;
    }
    sendParserError(error, socket);
    const cancel = env.after(LINGER_MS, () => socket.destroy());
    socket.once("close", cancel);
  });
}
