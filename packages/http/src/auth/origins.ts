/** Decides which web pages may use the server: CORS, and the defences against request forgery and DNS rebinding. */
import type { IncomingMessage } from "node:http";
import { BlockList, isIP } from "node:net";
import { ApiError, excerpt } from "@shardfeed/core";
import cors from "cors";
import type { RequestHandler } from "express";

const PREFLIGHT_SECONDS = 600;
const EXPOSED_HEADERS = ["Accept-Ranges", "Content-Range", "ETag", "Location", "Retry-After", "X-Shardfeed-Rollback"];

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8, "ipv4");
LOOPBACK.addAddress("::1", "ipv6");

export function isLoopback(host: string): boolean {
  const family = isIP(host);
  return family === 0 ? host.toLowerCase() === "localhost" : LOOPBACK.check(host, family === 4 ? "ipv4" : "ipv6");
}

/** Stops DNS rebinding: a page can point its own name at 127.0.0.1, but that name then shows in the Host header. */
export function loopbackGuard(): (req: IncomingMessage) => void {
  let lastAccepted: string | undefined;
  return ({ headers: { host } }) => {
    if (host === undefined || host === lastAccepted) return;
    const [, bracketed, plain] = /^(?:\[(.+)\]|([^:]+))(?::\d*)?$/.exec(host) ?? [];
    if (!isLoopback(bracketed ?? plain ?? "")) {
      const remedy = "use localhost or 127.0.0.1, or set SHARDFEED_ADMIN";
      throw new ApiError("forbidden", `With no admin, the Host '${excerpt(host)}' is refused: ${remedy}.`);
    }
    lastAccepted = host;
  };
}

/** Stops request forgery: a browser adds the cookie whichever page sends a write, but it also names that page. */
export function refuseForeignWrite({ method, headers }: IncomingMessage, origins: readonly string[]): void {
  const { origin, host, "sec-fetch-site": relation } = headers;
  if (method === "GET" || method === "HEAD" || (origin !== undefined && origins.includes(origin))) return;
  const isOwn = relation
    ? relation === "same-origin"
    : origin === undefined || origin === `http://${host}` || origin === `https://${host}`;
  if (isOwn) return;
  throw new ApiError("forbidden", `The origin '${excerpt(origin ?? "")}' may not use a session: see --cors-origin.`);
}

/** Answers the preflights of listed origins, and lets them read responses. Others get no CORS header at all. */
export function corsMiddleware(origins: readonly string[]): RequestHandler {
  const allow = cors({
    origin: true,
    credentials: true,
    methods: ["GET", "HEAD", "POST", "PUT", "DELETE", "COPY"],
    exposedHeaders: EXPOSED_HEADERS,
    maxAge: PREFLIGHT_SECONDS,
  });
  return (req, res, next) => {
    res.vary("Origin");
    if (origins.includes(req.headers.origin ?? "")) allow(req, res, next);
    else next();
  };
}
