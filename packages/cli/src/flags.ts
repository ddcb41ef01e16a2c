/** Parsers for the values of flags. */
import type { Member } from "@shardfeed/core";
import { InvalidArgumentError } from "commander";

export const PORT_MAX = 65_535;
export const NODES_DEFAULT = 3;
/** For `cluster`, where each is a process on this machine. */
export const NODES_MAX = 32;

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

export function nodeName(text: string): string {
  if (/^\w[\w.@-]{0,63}$/.test(text)) return text;
  throw new InvalidArgumentError(
    "A name has 1 to 64 letters, digits and any of _ . @ -, and begins with none of . @ -",
  );
}

export function addMember(text: string, earlier: readonly Member[] = []): Member[] {
  const [, name, host, port] = /^([^=]+)=([\w.-]+|\[[\da-fA-F:.]+\]):(\d+)$/.exec(text) ?? [];
  if (!name || !host || !port) throw new InvalidArgumentError("Expected NAME=HOST:PORT.");
  const member = { name: nodeName(name), address: `${host}:${integerIn(1, PORT_MAX)(port)}` };
  if (earlier.some((other) => other.name === member.name || other.address === member.address)) {
    throw new InvalidArgumentError("Each node needs a name and an address of its own.");
  }
  return [...earlier, member];
}

/** As a browser sends it in `Origin`. */
export function addOrigin(text: string, earlier: readonly string[] = []): string[] {
  if (!/^[a-z][a-z\d+.-]*:\/\/[^\s/?#@*,]+\/?$/i.test(text) || !URL.canParse(text)) {
    throw new InvalidArgumentError("Expected an origin such as https://app.example.com, with no path or wildcard.");
  }
  const { protocol, host } = new URL(text);
  return [...earlier, `${protocol}//${host}`];
}
