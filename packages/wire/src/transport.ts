import { OperatorError } from "@shardfeed/core";

export interface LinkEvents {
  /** A whole frame has arrived. */
  frame(bytes: Uint8Array): void;
  /** Bytes have arrived, perhaps only part of a large frame. */
  activity(bytes: number): void;
  /** `fault` is given if the link could not be made for a cause that an operator must mend. */
  closed(fault?: string): void;
}

/** A two-way stream of frames. They arrive whole and in order, or the link closes. */
export interface Link {
  /** Replaces the receiver. Must first be called before the current task ends. */
  attach(events: LinkEvents): void;
  send(frame: Uint8Array): void;
  /** Closes at once; `closed` is not called on this side. */
  close(): void;
  /** Sent, but not yet taken by the network. */
  readonly queuedBytes: number;
}

export interface Listener {
  close(): Promise<void>;
}

export interface Network {
  /** `refused` hears of callers that failed before there was a link. */
  listen(address: string, accept: (link: Link) => void, refused: (cause: string) => void): Promise<Listener>;
  /** Never throws: a link that cannot be made closes. The other side speaks first. */
  connect(address: string): Link;
  /** Tells this machine from others, as far as it can be told. Unset where a listening address says it all. */
  readonly machine?: string;
  /** Whether a call to `address` would arrive at a listener of this machine on `listening`. Calls nobody. */
  leadsTo?(address: string, listening: string): Promise<boolean>;
}

export function parseAddress(address: string): { host: string; port: number } {
  const [, host, port] = /^\[?([^[\]]+)\]?:(\d{1,5})$/.exec(address) ?? [];
  if (!host || Number(port) > 65_535) throw new OperatorError(`"${address}" is not of the form HOST:PORT`);
  return { host, port: Number(port) };
}
