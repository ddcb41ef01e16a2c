// An identity provider on loopback: it makes keys, signs tokens, and publishes a JWKS.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { SignJWT } from "jose";

export const ISSUER = "https://id.example";
export const AUDIENCE = "shardfeed";

/**
 * Signs a token for `ann` that lasts an hour, unless `claims` says otherwise.
 * @param {import("node:crypto").KeyObject | Uint8Array} key
 * @param {import("jose").JWTHeaderParameters} header
 * @param {import("jose").JWTPayload} [claims]
 */
export function signToken(key, header, claims) {
  const payload = { iss: ISSUER, aud: AUDIENCE, sub: "ann", exp: Date.now() / 1000 + 3600, ...claims };
  return new SignJWT(payload).setProtectedHeader(header).sign(key);
}

/** @param {string} [kid] */
export function makeSigner(kid) {
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return {
    jwk: { ...publicKey.export({ format: "jwk" }), kid },
    pem: publicKey.export({ format: "pem", type: "spki" }),
    /** @param {import("jose").JWTPayload} [claims] */
    sign: (claims) => signToken(privateKey, { alg: "ES256", kid }, claims),
  };
}

/**
 * A test may change `keys`, or replace `answer` to make the provider fail.
 * @param {object[]} keys
 */
export async function startProvider(keys) {
  const server = createServer((_req, res) => {
    provider.fetches++;
    provider.answer(res);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  const provider = {
    url: `http://127.0.0.1:${port}/jwks.json`,
    keys,
    fetches: 0,
    /** @param {import("node:http").ServerResponse} res */
    answer(res) {
      res.end(JSON.stringify({ keys: this.keys }));
    },
    stop: () => server.close().closeAllConnections(),
  };
  return provider;
}
