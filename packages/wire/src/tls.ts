/** Puts TLS in front of an HTTP server, and explains TLS failures in words that an operator can act on. */
import type { Server } from "node:http";
import type { Socket } from "node:net";
import { createServer } from "node:tls";
import { messageOf } from "@shardfeed/core";

/** In PEM. */
export interface Certificate {
  readonly cert: string;
  readonly key: string;
}

const HANDSHAKE_TIMEOUT_MS = 10_000;
const TLS_HANDSHAKE_RECORD = 0x16;
const ALERT = /^ERR_SSL_.*ALERT/;
const BAD_CERTIFICATE = /CERT|SELF_SIGNED|UNABLE_TO_|INVALID_CA|INVALID_PURPOSE|PATH_LENGTH/;

/** The `Upgrade` header that tells a plain caller that it should have used TLS. */
export const TLS_UPGRADE = "TLS/1.2";
const PLAIN_BODY = '{"error":"bad_request","reason":"This port speaks TLS: use https."}\n';
const PLAIN_REFUSAL = [
  "HTTP/1.1 400 Bad Request",
  `Upgrade: ${TLS_UPGRADE}`,
  "Connection: close",
  "Content-Type: application/json",
  `Content-Length: ${PLAIN_BODY.length}`,
  "",
  PLAIN_BODY,
].join("\r\n");

export function beginsTls(bytes: Uint8Array | undefined): boolean {
  return bytes?.[0] === TLS_HANDSHAKE_RECORD;
}

/**
 * Makes `server` accept only TLS. Unlike `node:https`, this tells a plain caller what is wrong. `onRefusal` is told of
 * callers that failed. Returns a function that ends the connections that are still in their TLS handshake.
 */
export function requireTls(server: Server, certificate: Certificate, onRefusal?: (cause: string) => void): () => void {
  const parsers = server.listeners("connection");
  const secure = createServer({ ...certificate, minVersion: "TLSv1.2", ALPNProtocols: ["http/1.1"] });
  const pending = new Map<string, { destroy(): void; release(): void }>();
  // Node offers no way to get from a TLS socket to the TCP socket beneath it, so they are matched by address.
  const keyOf = (socket: Socket): string => `${socket.localAddress} ${socket.remoteAddress} ${socket.remotePort}`;

  secure.on("secureConnection", (socket) => {
    pending.get(keyOf(socket))?.release();
    for (const parser of parsers) parser.call(server, socket);
  });
  secure.on("tlsClientError", (error: NodeJS.ErrnoException, socket) => {
    socket.destroy();
    const hungUp = error.code === "ECONNRESET" || ALERT.test(error.code ?? "");
    onRefusal?.(hungUp ? "the caller broke off TLS, and may not trust this certificate" : `TLS failed: ${error.code}`);
  });
  server.removeAllListeners("connection").on("connection", (socket: Socket) => {
    const key = keyOf(socket);
    const destroy = (): void => void socket.destroy();
    const timer = setTimeout(destroy, HANDSHAKE_TIMEOUT_MS);
    const release = (): void => {
      clearTimeout(timer);
      pending.delete(key);
      socket.off("close", release);
    };
    pending.set(key, { destroy, release });
    socket.on("error", destroy).on("end", destroy).on("close", release);
    socket.once("data", (chunk: Buffer) => {
      if (beginsTls(chunk)) {
        socket.off("end", destroy).pause().unshift(chunk);
        secure.emit("connection", socket);
        return;
      }
      if (/^upgrade: websocket/im.test(chunk.toString("latin1"))) {
        onRefusal?.("the caller does not use TLS, and this process does");
      }
      socket.end(PLAIN_REFUSAL);
    });
  });
  return () => {
    for (const { destroy } of pending.values()) destroy();
  };
}

/** Returns undefined if TLS is not why the call failed. */
export function explainTlsError(error: NodeJS.ErrnoException): string | undefined {
  if (/wrong version number|packet length too long/.test(error.message)) {
    return "it does not use TLS, and this process does: give it --tls-cert and --tls-key";
  }
  if (BAD_CERTIFICATE.test(error.code ?? "")) return `its TLS certificate is not trusted: ${messageOf(error)}`;
  return /^(ERR_SSL_|EPROTO$)/.test(error.code ?? "") ? `TLS failed: ${messageOf(error)}` : undefined;
}
