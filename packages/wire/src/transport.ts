/** The network as the rest of the code sees it. websocket.ts implements it, and so does the simulation. */
import { OperatorError } from "@shardfeed/core";

export interface LinkEvents {
  /** A whole frame has arrived. */
  frame(bytes: Uint8Array): void;
  /** Bytes have arrived, perhaps only part of a large frame. */
  activity(bytes: number): void;
  /** `problem` is given if the link could not be made for a reason that an operator must fix. */
  closed(problem?: string): void;
}

/** A two-way stream of frames. They arrive whole and in order, or the link closes. */
export interface Link {
  /** Sets or replaces the receiver. The first call must come before any `await`, or events may be lost. */
  attach(events: LinkEvents): void;
  /** `onDone` may be called, once, when the link will not read the frame again. */
  send(frame: Uint8Array, onDone?: () => void): void;
  /** Closes at once; `closed` is not called on this side. */
  close(): void;
  /** The bytes passed to `send` that the network has not taken yet. */
  readonly queuedBytes: number;
}

export interface Listener {
  close(): Promise<void>;
}

export interface Network {
  /** `refused` is told of callers that failed before a link existed, as in a TLS handshake. */
  listen(address: string, accept: (link: Link) => void, refused: (cause: string) => void): Promise<Listener>;
  /** Never throws: a link that cannot be made reports `closed`. The side that was called sends the first frame. */
  connect(address: string): Link;
  /** Identifies this machine, as far as that is possible. Unset where the listening address alone identifies it. */
  readonly machine?: string;
  /** Whether a call to `address` would arrive at a listener of this machine on `listening`. Calls nobody. */
  leadsTo?(address: string, listening: string): Promise<boolean>;
}

export function parseAddress(address: string): { host: string; port: number } {
  const [, host, port] = /^\[?([^[\]]+)\]?:(\d{1,5})$/.exec(address) ?? [];
  if (!host || Number(port) > 65_535) throw new OperatorError(`"${address}" is not of the form HOST:PORT`);
  return { host, port: Number(port) };
}
