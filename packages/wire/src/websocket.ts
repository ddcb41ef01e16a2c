import { once } from "node:events";
import { createServer } from "node:http";
import type { Duplex } from "node:stream";
import { messageOf, OperatorError } from "@shardfeed/core";
import { WebSocket, WebSocketServer } from "ws";
import { type Link, type LinkEvents, type Listener, type Network, parseAddress } from "./transport.js";

const FRAME_BYTES_MAX = 512 * 1024 * 1024;
const SOCKETS_MAX = 1024;
const UPGRADE_TIMEOUT_MS = 5000;
const OPTIONS = { maxPayload: FRAME_BYTES_MAX, perMessageDeflate: false };

export class WebSocketNetwork implements Network {
  async listen(address: string, accept: (link: Link) => void): Promise<Listener> {
    const sockets = new WebSocketServer({ ...OPTIONS, noServer: true });
    const server = createServer({ headersTimeout: UPGRADE_TIMEOUT_MS }, (_request, response) => {
      response.writeHead(426, { "content-type": "text/plain", connection: "close" });
      response.end("This is a Shardfeed node. Clients talk to the coordinator.\n");
    });
    server.maxConnections = SOCKETS_MAX;
    server.on("upgrade", (request, stream, head) => {
      sockets.handleUpgrade(request, stream, head, (socket) => accept(new WebSocketLink(socket).over(stream)));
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
        server.closeAllConnections();
        await once(server.close(), "close");
      },
    };
  }

  connect(address: string): Link {
    // Masks protect proxies from browsers' scripts. A zero mask is legal, and lets `ws` skip a pass over every byte.
    const socket = new WebSocket(`ws://${address}`, { ...OPTIONS, generateMask: (mask) => mask.fill(0) });
    const link = new WebSocketLink(socket);
    socket.once("upgrade", (response) => socket.once("open", () => link.over(response.socket)));
    return link;
  }
}

class WebSocketLink implements Link {
  readonly #socket: WebSocket;
  #events: LinkEvents | undefined;

  constructor(socket: WebSocket) {
    this.#socket = socket;
    socket.on("message", (data) => this.#events?.frame(data as Buffer));
    socket.on("close", () => this.#events?.closed());
    socket.on("error", () => socket.terminate());
  }

  over(stream: Duplex): this {
    stream.on("data", (chunk: Buffer) => this.#events?.activity(chunk.length));
    return this;
  }

  get queuedBytes(): number {
    return this.#socket.bufferedAmount;
  }

  attach(events: LinkEvents): void {
    this.#events = events;
  }

  send(frame: Uint8Array): void {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(frame);
  }

  close(): void {
    this.#events = undefined;
    this.#socket.terminate();
  }
}
