/** Finds a client's address, which behind a trusted proxy is not that of the connection. */
import type { IncomingMessage } from "node:http";
import { BlockList, isIP, SocketAddress } from "node:net";

/** At most this many entries of `X-Forwarded-For` are followed. */
const HOPS_MAX = 16;

export interface Subnet {
  readonly address: string;
  readonly prefix: number;
}

export class TrustedProxies {
  readonly #trusted: BlockList | undefined;

  constructor(subnets: readonly Subnet[]) {
    if (subnets.length === 0) return;
    this.#trusted = new BlockList();
    for (const { address, prefix } of subnets) this.#trusted.addSubnet(address, prefix, familyOf(address));
  }

  /**
   * Each proxy appends the address that it was called from, and all that comes before is that caller's own claim. So
   * the header is read from its end, and only for as long as each address is a trusted proxy's.
   */
  clientAddress({ socket, headers }: IncomingMessage): string {
    let address = socket.remoteAddress ?? "";
    const forwarded = headers["x-forwarded-for"];
    if (!this.#trusted || typeof forwarded !== "string") return address;
    for (const hop of forwarded.split(",").slice(-HOPS_MAX).reverse()) {
      const next = this.#trusted.check(address, familyOf(address)) && parseHop(hop.trim());
      if (!next) break;
      address = next;
    }
    return address;
  }
}

function familyOf(address: string): "ipv4" | "ipv6" {
  return address.includes(":") ? "ipv6" : "ipv4";
}

/** Some proxies add the client's port. It is dropped and the address is respelled, so that a client has one count. */
function parseHop(hop: string): string | undefined {
  const [, bracketed, withPort] = /^(?:\[(.+)\](?::\d+)?|([\d.]+):\d+)$/.exec(hop) ?? [];
  const address = bracketed ?? withPort ?? hop;
  if (isIP(address) === 0 || address.includes("%")) return undefined;
  return new SocketAddress({ address, family: familyOf(address) }).address.replace(/^::ffff:(?=\d+\.)/, "");
}
