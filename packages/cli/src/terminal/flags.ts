/** Parsers for the values of flags. */
import { isIP } from "node:net";
import type { Member } from "@shardfeed/core";
import { isNodeName, NODE_NAME_RULE, parseNodeAddress } from "@shardfeed/core/basics";
import { InvalidArgumentError } from "commander";

export const PORT_MAX = 65_535;
export const NODES_DEFAULT = 3;

/** Makes a parser that collects every value of a flag or argument that is given several times. */
export function repeatable(parse: (text: string) => string): (text: string, earlier?: readonly string[]) => string[] {
  return (text, earlier = []) => [...earlier, parse(text)];
}

export function integerIn(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`Expected a whole number from ${min} to ${max}.`);
  };
}

export function nonEmpty(text: string): string {
  if (text === "") throw new InvalidArgumentError("It cannot be empty.");
  return text;
}

/** A bare number is seconds. The server checks any other text, such as "30s" or "7d". */
export function duration(text: string): number | string {
  return /^\d+(\.\d+)?$/.test(text) ? Number(text) : nonEmpty(text);
}

/** An IPv6 address may come in the brackets that it has in a URL. */
export function hostName(text: string): string {
  return nonEmpty(text.replace(/^\[(.*)\]$/, "$1"));
}

export function nodeName(text: string): string {
  if (isNodeName(text)) return text;
  throw new InvalidArgumentError(NODE_NAME_RULE);
}

export function addMember(text: string, earlier: readonly Member[] = []): Member[] {
  const [, name, given = ""] = /^([^=]+)=(.*)$/.exec(text) ?? [];
  const address = parseNodeAddress(given);
  if (!name || !address) throw new InvalidArgumentError(`Expected NAME=HOST:PORT, with a port from 1 to ${PORT_MAX}.`);
  const member = { name: nodeName(name), address };
  if (earlier.some((other) => other.name === member.name || other.address === member.address)) {
    throw new InvalidArgumentError("Each node needs a name and an address of its own.");
  }
  return [...earlier, member];
}

export interface Subnet {
  readonly address: string;
  readonly prefix: number;
}

/** A subnet of every address is refused, because any client could then choose the address that it is counted by. */
export function addSubnet(text: string, earlier: readonly Subnet[] = []): Subnet[] {
  const [, address = "", given] = /^\[?([\da-f.:]+)\]?(?:\/(\d+))?$/i.exec(text) ?? [];
  const bits = isIP(address) === 4 ? 32 : 128;
  const prefix = Number(given ?? bits);
  if (isIP(address) === 0 || prefix < 1 || prefix > bits) {
    throw new InvalidArgumentError("Expected an IP address, or a subnet such as 10.0.0.0/8 that is not every address.");
  }
  return [...earlier, { address, prefix }];
}

/** Normalises the origin to the form in which a browser sends it in the `Origin` header. */
export function addOrigin(text: string, earlier: readonly string[] = []): string[] {
  if (!/^[a-z][a-z\d+.-]*:\/\/[^\s/?#@*,]+\/?$/i.test(text) || !URL.canParse(text)) {
    throw new InvalidArgumentError("Expected an origin such as https://app.example.com, with no path or wildcard.");
  }
  const { protocol, host } = new URL(text);
  return [...earlier, `${protocol}//${host}`];
}
