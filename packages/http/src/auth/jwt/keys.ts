/**
 * Parses the keys that tokens are verified with. The type of a key fixes its algorithms, and a shared secret is never
 * guessed from text, so no token can have a public key taken for a secret. No error repeats any part of a key.
 */
import { createHash, createPublicKey, createSecretKey, type JsonWebKey, type KeyObject } from "node:crypto";
import { isObject, type JsonObject, LIMITS, messageOf, OperatorError } from "@shardfeed/core";

export interface VerificationKey {
  /** It is the same whenever the same key is read again, and tells whether a key has been withdrawn. */
  readonly fingerprint: string;
  /** A key without an id is tried for a token with any `kid`. */
  readonly kid: string | undefined;
  readonly algorithms: readonly string[];
  readonly key: KeyObject;
}

/** These two are the least that RFC 7518 allows. */
const RSA_BITS_MIN = 2048;
const SECRET_BYTES_MIN = 32;

const HMAC = ["HS256", "HS384", "HS512"];
/** The keys are Node's names for a curve or else for a type of key. */
const ASYMMETRIC: ReadonlyMap<unknown, readonly string[]> = new Map([
  ["rsa", ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]],
  ["prime256v1", ["ES256"]],
  ["secp384r1", ["ES384"]],
  ["secp521r1", ["ES512"]],
  ["ed25519", ["EdDSA", "Ed25519"]],
]);
const JWK_TYPES: readonly unknown[] = ["RSA", "EC", "OKP", "oct"];
export const ALGORITHMS: readonly string[] = [...HMAC, ...[...ASYMMETRIC.values()].flat()];

/** The first is a PEM block or an SSH key, the second is JSON, and the third is a public key's DER in base64. */
const LOOKS_PUBLIC = /-----BEGIN |^\s*(?:ssh-|ecdsa-sha2-|\{\s*"|MI[GI][\w+/]{60}|MFkwEwYH|MHYwEAYH|MCowBQYD)/m;

/** Parses PEM public keys and certificates, a JWKS, or a single JWK. One bad key fails them all. */
export function parseKeyFile(text: string): VerificationKey[] {
  const keys = text.trimStart().startsWith("{")
    ? signingJwks(text).map((jwk, index) => numbered(index, () => fromJwk(jwk)))
    : pemBlocks(text).map((block, index) => numbered(index, () => fromPem(block)));
  if (keys.length === 0) throw new OperatorError("It holds no key for signatures.");
  return bounded(keys);
}

/** Each line but a comment is a secret, so that two can overlap. */
export function parseSecretFile(text: string): VerificationKey[] {
  if (LOOKS_PUBLIC.test(text)) throw new OperatorError("It holds a key, not a shared secret: use --jwt-keys.");
  const secrets = linesOf(text).filter((line) => !line.startsWith("#"));
  if (secrets.length === 0) throw new OperatorError("It holds no secret. A line that begins with # is a comment.");
  // A note above the secret must not become a second secret, which anyone could guess.
  if (secrets.length > 1 && secrets.some((secret) => /\s/.test(secret))) {
    throw new OperatorError("Each line is a secret, and one has spaces. If that is a comment, begin it with #.");
  }
  return bounded(secrets.map((secret, index) => numbered(index, () => describe(createSecretKey(secret, "utf8")))));
}

/** Parses a provider's JWKS. It may have keys of kinds that are unknown here, and those are passed over. */
export function parsePublishedKeys(text: string): VerificationKey[] {
  let problem: unknown;
  const keys = signingJwks(text).flatMap((jwk, index) => {
    try {
      return numbered(index, () => {
        if (jwk.kty === "oct") throw new OperatorError("is a shared secret, which is no secret once it is published");
        return fromJwk(jwk);
      });
    } catch (error) {
      problem ??= error;
      return [];
    }
  });
  if (keys.length === 0 && problem) throw problem;
  return bounded(keys);
}

function linesOf(text: string): string[] {
  return text.split(/[\r\n]/).flatMap((line) => line.trim() || []);
}

function bounded(keys: VerificationKey[]): VerificationKey[] {
  if (keys.length > LIMITS.jwtKeysMax) throw new OperatorError(`It holds more than ${LIMITS.jwtKeysMax} keys.`);
  return keys;
}

/** Says which key is at fault. Node's own messages are left out, since they can quote the key. */
function numbered(index: number, parse: () => VerificationKey): VerificationKey {
  try {
    return parse();
  } catch (error) {
    const problem =
      error instanceof OperatorError ? messageOf(error) : "is damaged, or is no public key or certificate";
    throw new OperatorError(`Key ${index + 1} ${problem}.`);
  }
}

/** A block that was cut short is returned too, so that it is reported and not passed over. */
function pemBlocks(text: string): string[] {
  const blocks = text.split(/(?=-----BEGIN )/).filter((part) => part.startsWith("-----BEGIN "));
  if (blocks.length > 0) return blocks;
  throw new OperatorError(
    "It holds neither a JWKS nor PEM, which begins with -----BEGIN. For a shared secret, use --jwt-secret-file.",
  );
}

function fromPem(block: string): VerificationKey {
  if (/^-----BEGIN [A-Z ]*PRIVATE KEY/.test(block)) throw privateKeyError();
  // A key that was pasted from YAML or JSON is indented, or has its line ends escaped, and OpenSSL refuses both.
  const lines = linesOf(block.replace(/\\[rn]/g, "\n"));
  return describe(createPublicKey(lines.join("\n").replace(/(-----END [A-Z ]+-----).*/s, "$1\n")));
}

function signingJwks(text: string): JsonObject[] {
  let json: unknown;
  try {
    json = JSON.parse(text.trim());
  } catch {
    throw new OperatorError("It is not valid JSON.");
  }
  if (isObject(json) && json.jwks_uri)
    throw new OperatorError("It describes a provider: use the URL in its `jwks_uri`.");
  const jwks: unknown = isObject(json) && (json.kty === undefined ? json.keys : [json]);
  if (!Array.isArray(jwks) || !jwks.every(isObject))
    throw new OperatorError('It is not a JWKS, which is {"keys":[…]}.');
  return jwks.filter(
    ({ use = "sig", key_ops: uses }) => use === "sig" && (!Array.isArray(uses) || uses.includes("verify")),
  );
}

function fromJwk(jwk: JsonObject): VerificationKey {
  const { kty, k, d, kid, alg } = jwk;
  if (d !== undefined) throw privateKeyError();
  if (!JWK_TYPES.includes(kty)) throw new OperatorError(`must have one of ${JWK_TYPES.join(", ")} as its \`kty\``);
  const isSecret = kty === "oct" && typeof k === "string";
  const key = isSecret ? createSecretKey(k, "base64url") : createPublicKey({ key: jwk as JsonWebKey, format: "jwk" });
  return describe(key, typeof kid === "string" ? kid : undefined, alg);
}

function privateKeyError(): OperatorError {
  return new OperatorError("is a private key: give only its public key");
}

function describe(key: KeyObject, kid?: string, alg?: unknown): VerificationKey {
  const { modulusLength = RSA_BITS_MIN, namedCurve } = key.asymmetricKeyDetails ?? {};
  const { symmetricKeySize = SECRET_BYTES_MIN } = key;
  if (modulusLength < RSA_BITS_MIN) throw new OperatorError(`has fewer than ${RSA_BITS_MIN} bits`);
  if (symmetricKeySize < SECRET_BYTES_MIN) throw new OperatorError(`is a secret of under ${SECRET_BYTES_MIN} bytes`);
  const possible = key.type === "secret" ? HMAC : ASYMMETRIC.get(namedCurve ?? key.asymmetricKeyType);
  if (!possible) throw new OperatorError("is not RSA, P-256, P-384, P-521 or Ed25519");
  const algorithms = possible.filter((each) => alg === undefined || each === alg);
  if (algorithms.length === 0) throw new OperatorError("has an `alg` that is no signature of its type of key");
  const bytes = key.type === "secret" ? key.export() : key.export({ type: "spki", format: "der" });
  return { fingerprint: createHash("sha256").update(bytes).digest("base64"), kid, algorithms, key };
}
