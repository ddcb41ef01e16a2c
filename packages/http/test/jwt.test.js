// Keys for bearer tokens: their files, and a provider's rotations and outages on a fake clock.
import { generateKeyPairSync } from "node:crypto";
import { LIMITS } from "@shardfeed/core";
import { expect, onTestFinished, test, vi } from "vitest";
import { makeSigner, signToken, startProvider } from "../../../test/support/provider.js";
import { parseKeyFile, parsePublishedKeys, parseSecretFile } from "../dist/auth/jwt/keys.js";
import { JwtVerifier } from "../dist/auth/jwt/verifier.js";
import { TrustedProxies } from "../dist/auth/proxies.js";

const SECRET = "0123456789abcdef".repeat(2);
const OCT = { kty: "oct", k: Buffer.from(SECRET).toString("base64url") };
const rsa = generateKeyPairSync("rsa", { modulusLength: 2048 });
const ed = generateKeyPairSync("ed25519");
const signer = makeSigner("first");
const pemOf = (key, type = "spki") => key.export({ format: "pem", type });
const jwksOf = (...keys) => JSON.stringify({ keys });

function fakeEnv() {
  const timers = new Set();
  let ms = 0;
  return {
    now: () => ms,
    date: () => Date.now(),
    log: { info: vi.fn(), warn: vi.fn(), error: vi.fn() },
    after(delayMs, action) {
      const timer = { at: ms + delayMs, action };
      timers.add(timer);
      return () => timers.delete(timer);
    },
    advance(byMs) {
      ms += byMs;
      for (const timer of [...timers]) if (timer.at <= ms && timers.delete(timer)) timer.action();
    },
  };
}

/** Returns a function that resolves with a token's user name, or with the code of its refusal. */
function verifierOf(options, env = fakeEnv()) {
  const verifier = new JwtVerifier({ keyFiles: [], rolesClaim: "roles", ...options }, env, () => {});
  onTestFinished(() => verifier.close());
  return async (token) =>
    Promise.resolve(verifier.verify(await token)).then(
      ({ user }) => user.name,
      ({ code }) => code,
    );
}

test.each([
  ["RS256", rsa.privateKey, parseKeyFile, `A note\n${signer.pem}${pemOf(rsa.publicKey)}`.replaceAll("\n", "\r\n  ")],
  ["PS512", rsa.privateKey, parseKeyFile, JSON.stringify(pemOf(rsa.publicKey, "pkcs1"))],
  ["EdDSA", ed.privateKey, parseKeyFile, JSON.stringify(ed.publicKey.export({ format: "jwk" }))],
  ["HS256", Buffer.from(SECRET), parseKeyFile, jwksOf({ kty: "RSA", use: "enc" }, OCT)],
  ["HS512", Buffer.from(SECRET), parseSecretFile, `# The first is the old one.\r\n${"x".repeat(32)}\r\n${SECRET} \r\n`],
])("a file's key verifies %s", async (alg, key, parse, text) => {
  const verify = verifierOf({ keyFiles: [{ current: parse(text), onChange() {} }] });

  expect(await verify(signToken(key, { alg, kid: "any" }))).toBe("ann");
});

test.each([
  [/neither a JWKS nor PEM/, parseKeyFile, SECRET],
  [/Key 1 is a private key/, parseKeyFile, pemOf(ed.privateKey, "pkcs8")],
  [/Key 1 is a private key/, parseKeyFile, jwksOf(ed.privateKey.export({ format: "jwk" }))],
  [/Key 2 is damaged/, parseKeyFile, signer.pem + signer.pem.slice(0, 80)],
  [/fewer than 2048/, parseKeyFile, pemOf(generateKeyPairSync("rsa", { modulusLength: 1024 }).publicKey)],
  [/`alg` that is no signature/, parseKeyFile, jwksOf({ ...signer.jwk, alg: "HS256" })],
  [/not a shared secret/, parseSecretFile, signer.pem],
  [/not a shared secret/, parseSecretFile, rsa.publicKey.export({ format: "der", type: "spki" }).toString("base64")],
  [/under 32 bytes/, parseSecretFile, "hello"],
  [/begin it with #/, parseSecretFile, `This is the secret for the production servers\n${SECRET}`],
  [/no secret once it is published/, parsePublishedKeys, jwksOf(OCT)],
  [/jwks_uri/, parsePublishedKeys, '{"jwks_uri":"https://id.example/keys"}'],
])("keys are refused: %s", (message, parse, text) => {
  expect(() => parse(text)).toThrow(message);
});

async function useProvider() {
  const provider = await startProvider([{ kty: "unknown" }, signer.jwk]);
  onTestFinished(provider.stop);
  const env = fakeEnv();
  const verify = verifierOf({ jwksUrl: new URL(provider.url) }, env);
  const token = await signer.sign({ exp: Date.now() / 1000 + 1e6 });
  expect(await verify(token)).toBe("ann");
  return { provider, env, verify, token };
}

test("unknown keys cause one fetch in five seconds, and a withdrawn key is dropped unasked", async () => {
  const { provider, env, verify, token } = await useProvider();

  for (let count = 0; count < 10; count++) expect(await verify(makeSigner(`k${count}`).sign())).toBe("unauthorized");
  expect(provider.fetches).toBe(2);

  provider.keys = [makeSigner("second").jwk];
  env.advance(5 * 60_000);
  await expect.poll(() => verify(token), { timeout: 60_000 }).toBe("unauthorized");
});

test.each([
  ["It answered HTTP 302.", (res) => res.writeHead(302, { location: "/elsewhere" }).end()],
  ["It is not valid JSON.", (res) => res.end("<html>")],
  ["Its answer is over 1048576 bytes.", (res) => res.end(" ".repeat(2 ** 21))],
  ["It took over 5 s.", (_res, env) => env.advance(5000)],
])("the cached keys outlast a provider's fault for a day: %s", async (cause, answer) => {
  const { provider, env, verify, token } = await useProvider();
  const healthy = provider.answer;
  provider.answer = (res) => answer(res, env);

  expect(await verify(makeSigner("second").sign())).toBe("service_unavailable");
  expect(await verify(signer.sign({ sub: "bob" }))).toBe("bob");
  expect(env.log.warn).toHaveBeenCalledExactlyOnceWith({ cause, kept: 1 }, expect.any(String));

  env.advance(LIMITS.jwksStaleMsMax);
  await expect.poll(() => verify(token), { timeout: 60_000 }).toBe("service_unavailable");
  provider.answer = healthy;
  env.advance(10_000);
  expect(await verify(token)).toBe("ann");
});

test.each([
  ["192.0.2.1", "10.0.0.5", "192.0.2.1"],
  ["::ffff:10.0.0.1", "198.51.100.1, 192.0.2.1:4711, 10.0.0.2", "192.0.2.1"],
  ["10.0.0.1", "[2001:DB8:0::1]:80", "2001:db8::1"],
  ["10.0.0.1", "192.0.2.1, unknown", "10.0.0.1"],
  [undefined, "192.0.2.1", ""],
])("a request from %s that was forwarded for %s is from %s", (remoteAddress, forwarded, client) => {
  const proxies = new TrustedProxies([{ address: "10.0.0.0", prefix: 8 }]);

  expect(proxies.clientAddress({ socket: { remoteAddress }, headers: { "x-forwarded-for": forwarded } })).toBe(client);
});
