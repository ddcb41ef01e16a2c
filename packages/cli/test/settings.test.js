// Settings that are read from variables and files, and the log as people read it.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { useDir } from "../../../test/support/fixtures.js";
import { readSignIn } from "../dist/coordinator/sign-in.js";
import { formatLogLine } from "../dist/server/log-text.js";
import { readAdmin, readTrustedProxies, requireSecret } from "../dist/server/settings.js";

afterEach(() => vi.unstubAllEnvs());

function setFile(variable, content) {
  const file = join(useDir(), "file");
  writeFileSync(file, content);
  vi.stubEnv(variable, undefined).stubEnv(`${variable}_FILE`, file);
}

test.each(["a: é", "a: é\n", "a: é\r\n", "\uFEFFa: é\r\n\r\n", Buffer.from("\uFEFFa: é\r\n", "utf16le")])(
  "a file's line ends and byte order mark are no part of its secret: %#",
  (content) => {
    setFile("SHARDFEED_SECRET", content);
    setFile("SHARDFEED_ADMIN", content);
    expect([requireSecret(), readAdmin()]).toEqual(["a: é", { name: "a", password: " é" }]);
  },
);

test.each([
  ["\n", /is empty/],
  [Buffer.from([0xc3, 0x28]), /not text/],
  ["x".repeat(2 ** 20 + 1), /is over/],
])("a file that holds no secret is refused: %#", (content, message) => {
  setFile("SHARDFEED_SECRET", content);
  expect(requireSecret).toThrow(message);
});

test("a password that is given in place of a path is not repeated, and two sources are refused", () => {
  vi.stubEnv("SHARDFEED_ADMIN", undefined).stubEnv("SHARDFEED_ADMIN_FILE", "admin:hush");
  expect(readAdmin).toThrow(/^Cannot read the file of SHARDFEED_ADMIN_FILE: no such file or directory\.$/);
  vi.stubEnv("SHARDFEED_ADMIN", "admin:hush");
  expect(readAdmin).toThrow(/not both/);
});

const PROVIDER = { jwtJwksUrl: "https://id.example/keys", jwtIssuer: "i", jwtAudience: "a" };

test.each([
  [{ jwtIssuer: "i" }, /need keys/],
  [PROVIDER, /need SHARDFEED_ADMIN or --admin-list/],
  [{ ...PROVIDER, jwtAudience: undefined }, /needs --jwt-issuer and --jwt-audience/],
  [{ ...PROVIDER, jwtAudience: "a,*" }, /--jwt-audience takes/],
  [{ ...PROVIDER, jwtJwksUrl: "http://id.example/keys" }, /needs https/],
  [{ ...PROVIDER, jwtJwksUrl: "https://a:hush@id.example/keys" }, /^--jwt-jwks-url takes no user or password\.$/],
  [{ jwtSecretFile: "hush" }, /^Cannot read the file of --jwt-secret-file: no such file or directory\.$/],
])("settings for tokens that are incomplete or unsafe are refused: %j", (flags, message) => {
  vi.stubEnv("SHARDFEED_ADMIN", undefined);
  expect(() => readSignIn(flags, console)).toThrow(message);
});

test.each(["proxy.example", "10.0.0.0/33", "0.0.0.0/0"])("%s is no trusted proxy", (text) => {
  vi.stubEnv("SHARDFEED_TRUSTED_PROXIES", `::1, ${text}`);
  expect(readTrustedProxies).toThrow(/^SHARDFEED_TRUSTED_PROXIES is invalid/);
});

test("a log line for people keeps users' text on its line and away from the terminal", () => {
  const text = "a\n    at b\x1b[2J\x9b\u202e";
  const err = { message: text, stack: `Error: ${text}\n    at f (file.js:1:1)` };
  const record = { time: "T", level: "warn", name: "node1", pid: 1, msg: "it failed", range: 3, id: text, err };

  const shown = String.raw`"a\n    at b\u001b[2J\u{9b}\u{202e}"`;
  expect(formatLogLine(JSON.stringify(record), false)).toBe(
    `T WARN  node1: it failed range=3 id=${shown} err=${shown}\n    at f (file.js:1:1)\n`,
  );
});
