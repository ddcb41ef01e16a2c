/** Finds out which machine this is, and whether an address leads to it, without calling any other process. */
import { lookup } from "node:dns/promises";
import { hostname, type NetworkInterfaceInfo, networkInterfaces } from "node:os";
import { parseAddress } from "./transport.js";

/** The host's name and IPv4 addresses. IPv6 addresses are left out, because many hosts change theirs daily. */
export function describeMachine(): string {
  const addresses = interfaces().filter(({ family, internal }) => family === "IPv4" && !internal);
  return [hostname(), ...addresses.map(({ address }) => address).sort()].join(" ");
}

/** Whether a call to `address` would arrive at a listener on `listening`. A proxy or NAT in between makes it false. */
export async function leadsTo(address: string, listening: string): Promise<boolean> {
  const [called, bound] = [parseAddress(address), parseAddress(listening)];
  if (called.port !== bound.port) return false;
  const [targets, own] = await Promise.all([resolve(called.host), resolve(bound.host)]);
  const isLocal = (ip: string): boolean => ip.startsWith("127.") || interfaces().some((each) => each.address === ip);
  const accepts = (ip: string): boolean => own.includes("::") || (own.includes("0.0.0.0") && !ip.includes(":"));
  return targets.some((ip) => own.includes(ip) || (accepts(ip) && isLocal(ip)));
}

async function resolve(host: string): Promise<string[]> {
  const found = await lookup(host, { all: true }).catch(() => []);
  return found.map(({ address }) => address);
}

function interfaces(): NetworkInterfaceInfo[] {
  try {
    return Object.values(networkInterfaces()).flatMap((each) => each ?? []);
  } catch {
    // Some sandboxes forbid the listing. The host's name then has to be enough.
    return [];
  }
}
