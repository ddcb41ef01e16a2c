/** Verifies bearer tokens with jose, and remembers the good ones so as not to verify them again. */
import { createHash } from "node:crypto";
import { ApiError, type ClaimRules, type Env, InvalidToken, type User, userOfClaims } from "@shardfeed/core";
import { decodeProtectedHeader } from "jose/decode/protected_header";
import { JOSEError, JWSSignatureVerificationFailed, JWTClaimValidationFailed, JWTExpired } from "jose/errors";
import { jwtVerify } from "jose/jwt/verify";
import { LRUCache } from "lru-cache";
import type { Grant } from "../grants.js";
import type { Reloadable } from "../reloadable.js";
import { ALGORITHMS, type VerificationKey } from "./keys.js";
import { PublishedKeys } from "./published-keys.js";

/** The issuer's clock may be ahead, so `nbf` may be this far in the future. `exp` gets no such allowance. */
const SKEW_SECONDS_MAX = 60;
const REMEMBERED_MAX = 10_000;
/** A token's length stands for the size of its roles. */
const REMEMBERED_LENGTH_MAX = 16 * 1024 * 1024;

type KeySource = Reloadable<readonly VerificationKey[]>;

export interface JwtOptions extends ClaimRules {
  readonly keyFiles: readonly KeySource[];
  readonly jwksUrl?: URL | undefined;
  readonly issuer?: string | undefined;
  /** A token must be meant for one of these. Without them, `aud` is not checked. */
  readonly audiences?: string[] | undefined;
}

export interface Bearer extends Grant {
  readonly user: User;
}

export class JwtVerifier {
  readonly #published: PublishedKeys | undefined;
  readonly #verified = new LRUCache<string, Bearer>({ max: REMEMBERED_MAX, maxSize: REMEMBERED_LENGTH_MAX });
  #keys: readonly VerificationKey[] = [];

  constructor(
    private readonly options: JwtOptions,
    private readonly env: Env,
    keysChanged: () => void,
  ) {
    this.#published = options.jwksUrl && new PublishedKeys(options.jwksUrl, env);
    const sources = [...options.keyFiles, ...(this.#published ? [this.#published] : [])];
    const load = (): void => {
      this.#keys = sources.flatMap((source) => source.current);
    };
    load();
    for (const source of sources) {
      source.onChange(() => {
        load();
        keysChanged();
      });
    }
  }

  /** It is synchronous for a token that has been verified before and is still valid. */
  verify(token: string): Bearer | Promise<Bearer> {
    const digest = createHash("sha256").update(token).digest("base64");
    const known = this.#verified.get(digest);
    if (known && !known.refusal()) return known;
    return this.#verifyAfresh(token).then((bearer) => {
      const refusal = bearer.refusal();
      if (refusal) throw refusal;
      this.#verified.set(digest, bearer, { size: token.length });
      return bearer;
    });
  }

  close(): void {
    this.#published?.close();
  }

  async #verifyAfresh(token: string): Promise<Bearer> {
    const { alg, kid } = headerOf(token);
    const fits = (key: VerificationKey): boolean =>
      key.algorithms.includes(alg) && (kid === undefined || key.kid === undefined || key.kid === kid);
    const tried = this.#keys.filter(fits);
    let bearer = await this.#tryKeys(token, alg, tried);
    const isKeyKnown = kid !== undefined && tried.some((key) => key.kid === kid);
    if (!bearer && !isKeyKnown && this.#published && !alg.startsWith("HS")) {
      // The token may be good, and a 401 would make its client give up.
      if (!(await this.#published.lookForNewKeys())) {
        throw new ApiError("service_unavailable", "The token's key is unknown, and the keys cannot be fetched now.");
      }
      bearer = await this.#tryKeys(
        token,
        alg,
        this.#keys.filter((key) => fits(key) && !tried.includes(key)),
      );
    }
    if (bearer) return bearer;
    throw new InvalidToken("The token is not signed by any key that this server trusts.");
  }

  /** Resolves with undefined if none of the keys has signed the token. */
  async #tryKeys(token: string, alg: string, keys: readonly VerificationKey[]): Promise<Bearer | undefined> {
    const { issuer, audiences: audience } = this.options;
    const checks = { algorithms: [alg], issuer, audience, requiredClaims: ["exp"], clockTolerance: SKEW_SECONDS_MAX };
    for (const { key, fingerprint } of keys) {
      try {
        const { payload } = await jwtVerify(token, key, { ...checks, currentDate: new Date(this.env.date()) });
        return this.#bearer(userOfClaims(payload, this.options), (payload.exp as number) * 1000, fingerprint);
      } catch (error) {
        if (!(error instanceof JWSSignatureVerificationFailed)) throw explain(error);
      }
    }
    return undefined;
  }

  #bearer(user: User, expiresAt: number, fingerprint: string): Bearer {
    const refusal = (): ApiError | undefined => {
      if (this.env.date() >= expiresAt) return expired();
      if (this.#keys.some((key) => key.fingerprint === fingerprint)) return undefined;
      return new InvalidToken("The key that signed the token is no longer trusted.");
    };
    return { user, expiresAt, refusal };
  }
}

/** Only `alg` and `kid` are used. A key or a URL in the header is the sender's own choice, and proves nothing. */
function headerOf(token: string): { alg: string; kid: unknown } {
  let header: { alg?: string; kid?: unknown };
  try {
    header = decodeProtectedHeader(token);
  } catch {
    throw malformed();
  }
  const { alg = "", kid } = header;
  if (!ALGORITHMS.includes(alg)) throw new InvalidToken(`The token's \`alg\` must be one of ${ALGORITHMS.join(", ")}.`);
  return { alg, kid };
}

function explain(error: unknown): unknown {
  if (error instanceof JWTExpired) return expired();
  if (!(error instanceof JWTClaimValidationFailed)) return error instanceof JOSEError ? malformed() : error;
  const { claim, reason } = error;
  if (reason === "missing") return new InvalidToken(`The token has no \`${claim}\`.`);
  if (reason === "invalid") return new InvalidToken(`The token's \`${claim}\` must be a number.`);
  return new InvalidToken(
    claim === "nbf" ? "The token is not valid yet." : `The token's \`${claim}\` is not accepted here.`,
  );
}

function expired(): InvalidToken {
  return new InvalidToken("The token has expired.");
}

function malformed(): InvalidToken {
  return new InvalidToken("The bearer token is not a signed JWT.");
}
