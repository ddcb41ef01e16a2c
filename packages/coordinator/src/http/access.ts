/** Who may ask: the admin if there is one, else anything on this machine. */
import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { BlockList, isIP } from "node:net";
import { ApiError, excerpt, OperatorError, SERVER_ADMIN_ROLE, STRANGER, type User } from "@shardfeed/core";
import type { Call } from "./route.js";

export interface Admin {
  readonly name: string;
  readonly password: string;
}

type Guard = (req: IncomingMessage) => void;

export class Access {
  readonly #admin: Admin | undefined;
  readonly #guard: Guard;

  constructor(admin: Admin | undefined, bindHost: string) {
    this.#admin = admin;
    this.#guard = createGuard(admin, bindHost);
  }

  identify(req: IncomingMessage): User {
    if (this.#admin && !req.headers.authorization) return STRANGER;
    this.#guard(req);
    return { name: this.#admin?.name ?? null, roles: [SERVER_ADMIN_ROLE] };
  }

  /** Calls `onLost` once, never from within this call, if the caller loses the route. Returns how to stop watching. */
  watch(_call: Call, _onLost: (refusal: ApiError) => void): () => void {
    return () => {};
  }
}

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8, "ipv4");
LOOPBACK.addAddress("::1", "ipv6");

function isLoopback(host: string): boolean {
  const family = isIP(host);
  return family === 0 ? host.toLowerCase() === "localhost" : LOOPBACK.check(host, family === 4 ? "ipv4" : "ipv6");
}

function createGuard(admin: Admin | undefined, bindHost: string): Guard {
  if (admin) return basicAuthGuard(admin);
  if (isLoopback(bindHost)) return loopbackGuard();
  throw new OperatorError(
    `Refusing to listen on ${bindHost} with no admin: set SHARDFEED_ADMIN=user:password, or listen on 127.0.0.1.`,
  );
}

function basicAuthGuard({ name, password }: Admin): Guard {
  // Digests have one length, so the comparison gives away neither the password nor how long it is.
  const digest = (bytes: Buffer): Buffer => createHash("sha256").update(bytes).digest();
  const expected = digest(Buffer.from(`${name}:${password}`));
  return (req) => {
    const [, credentials] = /^basic +(\S+)$/i.exec(req.headers.authorization ?? "") ?? [];
    if (credentials === undefined)
      throw new ApiError("unauthorized", "Sign in as the admin, with Basic authentication.");
    if (!timingSafeEqual(digest(Buffer.from(credentials, "base64")), expected)) {
      throw new ApiError("unauthorized", "Name or password is incorrect.");
    }
  };
}

/** A web page can point its own name at 127.0.0.1 and so reach an open server, but its name stays in `Host`. */
function loopbackGuard(): Guard {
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
