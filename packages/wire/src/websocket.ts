/** The real network: each link is a WebSocket, with or without TLS. */
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { Duplex } from "node:stream";
import { createSecureContext, type SecureContext } from "node:tls";
import { messageOf, OperatorError } from "@shardfeed/core";
import { WebSocket, WebSocketServer } from "ws";
import { describeMachine, leadsTo } from "./machine.js";
import { beginsTls, type Certificate, explainTlsError, requireTls, TLS_UPGRADE } from "./tls.js";
import { type Link, type LinkEvents, type Listener, type Network, parseAddress } from "./transport.js";

const FRAME_BYTES_MAX = 512 * 1024 * 1024;
const SOCKETS_MAX = 1024;
const UPGRADE_TIMEOUT_MS = 5000;
const OPTIONS = { maxPayload: FRAME_BYTES_MAX, perMessageDeflate: false };

export interface NetworkOptions {
  /** If given, the port accepts only TLS. */
  readonly certificate?: Certificate | undefined;
  /** If given, outgoing calls use TLS, and trust the authority `ca`, or else those that Node trusts. */
  readonly trust?: { readonly ca: string | undefined } | undefined;
  /** Answers plain HTTP requests on the same port. */
  readonly onRequest?: RequestListener;
}

export class WebSocketNetwork implements Network {
  readonly machine = describeMachine();
  readonly leadsTo = leadsTo;
  /** Made once, because a node that is down is called ten times a second. */
  readonly #trust: SecureContext | undefined;

  constructor(private readonly options: NetworkOptions = {}) {
    this.#trust = options.trust && createSecureContext({ ...options.trust, minVersion: "TLSv1.2" });
  }

  async listen(address: string, accept: (link: Link) => void, refused: (cause: string) => void): Promise<Listener> {
    const { certificate, onRequest = (_request, response) => response.writeHead(426).end() } = this.options;
    const sockets = new WebSocketServer({ ...OPTIONS, noServer: true });
    const server = createServer({ headersTimeout: UPGRADE_TIMEOUT_MS }, onRequest);
    const endHandshakes = certificate && requireTls(server, certificate, refused);
    server.on("clientError", (error: Error & { rawPacket?: Buffer }, socket) => {
      if (beginsTls(error.rawPacket)) refused("the caller uses TLS, and this process does not");
      socket.end("HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n", () => socket.destroy());
    });
    server.maxConnections = SOCKETS_MAX;
    server.on("upgrade", (request, stream, head) => {
      sockets.handleUpgrade(request, stream, head, (socket) => accept(new WebSocketLink(socket).watchActivity(stream)));
    });
    try {
      await once(server.listen(parseAddress(address)), "listening");
    } catch (error) {
      const busy = (error as NodeJS.ErrnoException).code === "EADDRINUSE";
      throw new OperatorError(`cannot listen on ${address}: ${busy ? "the port is in use" : messageOf(error)}`);
    }
    return {
      close: async (): Promise<void> => {
        for (const socket of sockets.clients) socket.terminate();
        endHandshakes?.();
        server.closeAllConnections();
        await once(server.close(), "close");
      },
    };
  }

  connect(address: string): Link {
    const secureContext = this.#trust;
    const socket = new WebSocket(`${secureContext ? "wss" : "ws"}://${address}`, {
      ...OPTIONS,
      ...(secureContext && { secureContext, rejectUnauthorized: true }),
      // Masks protect proxies from browsers' scripts. A zero mask is legal, and lets `ws` skip a pass over every byte.
      generateMask: (mask) => mask.fill(0),
    });
    const link = new WebSocketLink(socket);
    socket.once("upgrade", (response) => socket.once("open", () => link.watchActivity(response.socket)));
    return link;
  }
}

class WebSocketLink implements Link {
  #events: LinkEvents | undefined;
  #problem: string | undefined;

  constructor(private readonly socket: WebSocket) {
    socket.on("message", (data) => this.#events?.frame(data as Buffer));
    socket.on("close", () => this.#events?.closed(this.#problem));
    socket.on("error", (error) => {
      this.#problem ??= explainTlsError(error);
      socket.terminate();
    });
    socket.on("unexpected-response", (_request, { headers, statusCode }) => {
      this.#problem =
        headers.upgrade === TLS_UPGRADE
          ? "it uses TLS, and this process does not: give a coordinator --tls-ca, and a node --tls-cert and --tls-key too"
          : `it answered HTTP ${statusCode}, so it is not a node`;
      socket.terminate();
    });
  }

  watchActivity(stream: Duplex): this {
    stream.on("data", (chunk: Buffer) => this.#events?.activity(chunk.length));
    return this;
  }

  get queuedBytes(): number {
    return this.socket.bufferedAmount;
  }

  attach(events: LinkEvents): void {
    this.#events = events;
  }

  send(frame: Uint8Array, onDone?: () => void): void {
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(frame, onDone);
    else onDone?.();
  }

  close(): void {
    this.#events = undefined;
    this.socket.terminate();
  }
}
