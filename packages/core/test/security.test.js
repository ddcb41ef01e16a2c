// What a `_security` object grants, and what becomes of it when its database is copied.
import {
  ANONYMOUS,
  checkSecurity,
  couchSecurity,
  hasNewAccessRules,
  isDatabaseAdmin,
  isMember,
  mayRead,
  parseSecurity,
  portableSecurity,
  readOnlySecurity,
  securityNotes,
} from "@shardfeed/core";
import { describe, expect, test } from "vitest";

const USERS = [ANONYMOUS, { name: "ann", roles: [] }, { name: "bob", roles: ["staff"] }, { name: "nobody", roles: [] }];
const LEVELS = "-rwa";
const ANN = { names: ["ann"] };
const BOTH = ["_reader", "_writer"];

/** One letter for each of `USERS`: no access, read, write or admin. */
function rightsIn(security) {
  const levelOf = (user) => [mayRead, isMember, isDatabaseAdmin].filter((has) => has(user, security)).length;
  return USERS.map((user) => LEVELS[levelOf(user)]).join("");
}

const rightsOf = (text) => rightsIn(parseSecurity(text));

describe.each([
  [{}, "wwww", false],
  [{ members: ANN, admins: { roles: ["staff"] }, custom: 1 }, "-wa-", false],
  [{ readers: ANN }, "-w--", true],
  [{ readers: ANN, members: { roles: ["staff"] } }, "--w-", false],
  [{ readers: ANN, members: {} }, "wwww", false],
  [{ readers: ["ann"] }, "----", true],
  [{ readers: null }, "----", true],
  [{ viewers: ANN }, "-r--", true],
  [{ viewers: { roles: ["staff"] }, members: ANN }, "-wr-", true],
  [{ viewers: { public: true } }, "rrrr", true],
  [{ viewers: { public: true }, members: ANN }, "rwrr", true],
  [{ viewers: { names: [], public: false } }, "wwww", false],
  [{ viewers: { public: "false" } }, "----", true],
  [{ viewers: ["ann"] }, "----", true],
  [{ members: { public: true, ...ANN }, admins: { public: true } }, "-w--", false],
  [{ cloudant: {} }, "----", true],
  [{ cloudant: { nobody: [], ann: BOTH, bob: ["_reader", "_replicator"] } }, "-wr-", true],
  [{ cloudant: { ann: ["_admin"], bob: ["_writer", "_replicator", "_design"] } }, "-a--", true],
  [{ cloudant: { nobody: ["_reader"], ann: BOTH } }, "rwrr", true],
  [{ cloudant: { nobody: ["_writer"] } }, "----", true],
  [{ cloudant: { nobody: [...BOTH, "_admin"] } }, "wwww", false],
  [{ cloudant: { nobody: [...BOTH, "_admin"] }, readers: ANN }, "-w--", true],
  [{ cloudant: { nobody: BOTH, bob: BOTH }, couchdb_auth_only: true, members: ANN }, "-w--", false],
  [{ cloudant: { nobody: BOTH }, couchdb_auth_only: "true" }, "----", true],
  [{ couchdb_auth_only: true }, "----", true],
  [{ cloudant: { nobody: "_reader _writer" } }, "----", true],
  [{ cloudant: null }, "----", true],
])("%j", (object, rights, isNew) => {
  const text = JSON.stringify(object);

  test(`grants ${rights}`, () => {
    expect(rightsOf(text)).toBe(rights);
    expect(hasNewAccessRules(text)).toBe(isNew);
  });

  test("has a portable form with the same rights, which CouchDB reads as those without the viewers", () => {
    const portable = portableSecurity(text);
    checkSecurity(portable);
    expect(rightsOf(portable)).toBe(rights);
    expect(rightsIn(couchSecurity(JSON.parse(portable)))).toBe(rights.replaceAll("r", "-"));
    expect(portableSecurity(portable)).toBe(portable);
  });

  test("has a read-only form, which is portable", () => {
    const readOnly = readOnlySecurity(text);
    checkSecurity(readOnly);
    expect(rightsOf(readOnly)).toBe(rights.replaceAll("w", "r"));
    expect([portableSecurity(readOnly), readOnlySecurity(readOnly)]).toEqual([readOnly, readOnly]);
  });
});

test("an object that needs no change keeps its text, and so do unknown members of one that does", () => {
  const text = '{ "members": {"names": ["ann"]}, "quota": 12345678901234567890 }';
  expect(portableSecurity(text)).toBe(text);
  expect(readOnlySecurity(text)).toContain('"quota":12345678901234567890');
});

test("`readers` becomes `members` for a server that may not know it", () => {
  const portable = JSON.parse(portableSecurity(JSON.stringify({ readers: ANN })));
  expect(portable.members.names).toEqual(["ann"]);
  expect(portable).not.toHaveProperty("readers");
});

test.each([
  [{ readers: ["ann"] }, "`readers` must be a JSON object."],
  [{ members: { names: [1] } }, "`members.names` and `members.roles` must be arrays of strings."],
  [{ viewers: { roles: "staff" } }, "`viewers.names` and `viewers.roles` must be arrays of strings."],
  [{ viewers: { public: 1 } }, "`viewers.public` must be true or false."],
])("%j cannot be set", (object, reason) => {
  expect(() => checkSecurity(JSON.stringify(object))).toThrow(reason);
});

test.each([
  [{ members: ANN }, []],
  [{ readers: ANN }, []],
  [{}, [/Anyone can read and write/]],
  [{ readers: 1 }, [/`readers` is malformed/]],
  [{ viewers: ANN }, [/CouchDB and Cloudant ignore/]],
  [{ couchdb_auth_only: true }, [/closed rather than public/]],
  [{ cloudant: { ann: BOTH, bob: ["_writer"], nobody: [] } }, [/"ann" needs a user/, /"bob" gets no access/]],
  [{ cloudant: { nobody: ["_reader", "_admin"] } }, [/Anyone can read the/, /does not become an admin/]],
])("the notes on %j", (object, notes) => {
  expect(securityNotes(JSON.stringify(object))).toEqual(notes.map((note) => expect.stringMatching(note)));
});
