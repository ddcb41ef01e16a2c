// The rules for a token's claims and for the list of admins.
import { expect, test } from "vitest";
import { parseAdminList, userOfClaims } from "../dist/index.js";

test.each([
  ["_couchdb.roles", { "_couchdb.roles": ["a", "_admin", "_metrics", "_reader", "a"] }, ["a", "_metrics"]],
  ["_couchdb.roles", { _couchdb: { roles: ["a"] } }, ["a"]],
  ["realm_access.roles", { realm_access: { roles: ["a"] } }, ["a"]],
  ["resource_access.my.app.roles", { resource_access: { "my.app": { roles: ["a"] } } }, ["a"]],
  ["resource_access.my\\.app.roles", { resource_access: { "my.app": { roles: ["a"] } } }, ["a"]],
  ["https://example.com/roles", { "https://example.com/roles": "cn=a,ou=b" }, ["cn=a,ou=b"]],
  ["constructor.name", {}, []],
])("the roles of %s in %j are %j", (rolesClaim, claims, roles) => {
  expect(userOfClaims({ sub: "urn:ann", ...claims }, { rolesClaim })).toEqual({ name: "urn:ann", roles });
});

test("with `_admin` as the admins' role, a token is read as CouchDB reads it", () => {
  expect(userOfClaims({ sub: "a", r: ["_admin"] }, { rolesClaim: "r", adminRole: "_admin" }).roles).toEqual(["_admin"]);
});

test.each([{ sub: 1 }, { sub: "" }, { sub: "é".repeat(129) }, { sub: "\ud800" }, { sub: "a", r: [1] }])(
  "malformed claims are refused: %#",
  (claims) => expect(() => userOfClaims(claims, { rolesClaim: "r" })).toThrow(/must be/),
);

test("the list of admins has comments, any line ends, and colons in passwords", () => {
  expect(parseAdminList("# Operators\r\n ann: a:b#c \r\r\n\uFEFFbob:é é\n", undefined)).toEqual([
    { name: "ann", password: "a:b#c" },
    { name: "bob", password: "é é" },
  ]);
  expect(parseAdminList("", { name: "root", password: "x" })).toEqual([]);
});

test.each([
  ["# Nobody\n", /no admin/],
  ["\nann = hush", /^Line 2 must be name:password/],
  ["Our admins: hush", /no space/],
  ["name:password", /heading/],
  ["ann:hush # on call", /comment/],
  ["ann:hush\nann:hush", /^Line 2 repeats/],
  ["ann:-pbkdf2-hush,salt,10", /hash/],
])("a list of admins is refused without being quoted: %j", (text, message) => {
  expect(() => parseAdminList(text, undefined)).toThrow(message);
  expect(() => parseAdminList(text, undefined)).not.toThrow(/hush/);
});
