export const LOOPBACK = "127.0.0.1";

/** `host:port`, with an IPv6 host in brackets. */
export function addressOf(host: string, port: number): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}
