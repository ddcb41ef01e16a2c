/** The syntax of the names of nodes and zones, and of the addresses at which nodes listen. */
export const NODE_NAME_RULE = "A name has 1 to 64 letters, digits and any of _ . @ -, and begins with none of . @ -";

export function isNodeName(text: string): boolean {
  return /^\w[\w.@-]{0,63}$/.test(text);
}

/** Normalises `host:port`, so that addresses can be compared as text. Returns undefined if it is malformed. */
export function parseNodeAddress(text: string): string | undefined {
  const [, host, port] = /^([\w.-]{1,253}|\[[\da-f:.]+\]):(\d{1,5})$/i.exec(text) ?? [];
  if (!host || Number(port) === 0 || !URL.canParse(`ws://${text}`)) return undefined;
  return `${host.toLowerCase()}:${Number(port)}`;
}
