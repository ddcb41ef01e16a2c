// Who may do what: passwords, session cookies, `_security` and `_users`.
import { ABSENT, containing, STRING } from "../patterns.js";
import { NOT_FOUND } from "./shared.js";

const UNAUTHORIZED = "401 unauthorized";
const FORBIDDEN = "403 forbidden";
// Cloudant's SDK finds the cookie's value only if a semicolon follows it.
const SETS_COOKIE = { "set-cookie": containing(/^AuthSession=[^;]+;.*HttpOnly/i) };
const WRONG_PASSWORD = { name: "{ann.name}", password: "wrong" };
const SECURITY = { admins: { names: ["x"], roles: [] }, members: { names: [], roles: ["y"] } };

export default {
  "an anonymous client can neither read nor write a new database": [
    ["/{db}", "a", "_all_docs", "_changes", "_changes?feed=continuous", "_security"].map((get) => ({
      get,
      as: null,
      fails: UNAUTHORIZED,
    })),
    { put: "a", as: null, body: {}, fails: UNAUTHORIZED },
    { get: "a", fails: NOT_FOUND },
  ],

  "an anonymous client may ask for / and /_up, but may not list, create or delete databases": [
    { get: "/", as: null, json: { couchdb: "Welcome" } },
    { get: "/_up", as: null },
    { get: "/_all_dbs", as: null, fails: UNAUTHORIZED },
    { put: "/{spare}", as: null, fails: UNAUTHORIZED },
    { delete: "/{db}", as: null, fails: UNAUTHORIZED },
  ],

  "neither Basic authentication nor a login accepts the wrong password": [
    { account: "ann" },
    { get: "/_session", as: WRONG_PASSWORD, fails: UNAUTHORIZED },
    { post: "/_session", as: null, body: WRONG_PASSWORD, fails: UNAUTHORIZED },
  ],

  "the session has the name and roles of the admin, of a user, or of nobody": [
    { account: "ann", roles: ["reader"] },
    { get: "/_session", json: { ok: true, userCtx: { name: STRING, roles: containing("_admin") } } },
    { get: "/_session", as: "{ann}", json: { ok: true, userCtx: { name: "{ann.name}", roles: ["reader"] } } },
    { get: "/_session", as: null, json: { ok: true, userCtx: { name: null, roles: [] } } },
  ],

  // couchbackup has no other way to sign in.
  "a login with JSON sets a cookie that authenticates later requests": [
    { account: "ann", roles: ["reader"] },
    { configure: "_security", value: { members: { names: ["{ann.name}"] } } },
    {
      post: "/_session",
      as: null,
      body: { name: "{ann.name}", password: "{ann.password}" },
      responseHeaders: SETS_COOKIE,
      json: { ok: true, name: "{ann.name}", roles: ["reader"] },
      keep: "login",
    },
    { get: "/_session", as: "{login}", json: { userCtx: { name: "{ann.name}" } } },
    { get: "_changes", as: "{login}", json: { results: [] } },
  ],

  // nano and CouchDB's replicator sign in with a form.
  "a login with a form sets the cookie, and a logout empties it": [
    { account: "ann" },
    {
      post: "/_session",
      as: null,
      headers: { "content-type": "application/x-www-form-urlencoded" },
      body: "name={ann.name}&password={ann.password}",
      responseHeaders: SETS_COOKIE,
      keep: "login",
    },
    {
      delete: "/_session",
      as: "{login}",
      json: { ok: true },
      responseHeaders: { "set-cookie": containing(/^AuthSession=;/) },
    },
  ],

  "_security names only _admin until it is replaced": [
    { get: "_security", json: { members: { roles: ["_admin"] }, admins: { roles: ["_admin"] } } },
    { put: "_security", body: SECURITY, json: { ok: true } },
    { get: "_security", json: SECURITY, eventually: true },
  ],

  "a user needs a listed name or role to be a member": [
    { account: "named" },
    { account: "reader", roles: ["reader"] },
    { account: "outsider", roles: ["other"] },
    { configure: "_security", value: { members: { names: ["{named.name}"], roles: ["reader"] } } },
    { put: "a", as: "{named}", body: {}, status: 201 },
    { get: "a", as: "{reader}" },
    { get: "a", as: "{outsider}", fails: FORBIDDEN },
    { get: "_changes", as: "{outsider}", fails: FORBIDDEN },
  ],

  "empty lists of members let anyone read and write": [
    { configure: "_security", value: { members: { names: [], roles: [] } } },
    { put: "a", as: null, body: {}, status: 201 },
    { get: "_changes", as: null },
  ],

  "a database's admin may write design documents, but may not create or delete databases": [
    { account: "member" },
    { account: "admin" },
    { configure: "_security", value: { members: { names: ["{member.name}"] }, admins: { names: ["{admin.name}"] } } },
    { put: "_design/app", as: "{member}", body: {}, fails: FORBIDDEN },
    { put: "_design/app", as: "{admin}", body: {}, status: 201 },
    { delete: "/{db}", as: "{admin}", fails: UNAUTHORIZED },
    { put: "/{spare}", as: "{admin}", fails: UNAUTHORIZED },
  ],

  "a password cannot be read back, and stops working once it is changed": [
    { account: "ann" },
    { get: "/_users/{ann.id}", json: { name: "{ann.name}", type: "user", roles: [], password: ABSENT }, keep: "read" },
    ({ read }) => ({ put: "/_users/{ann.id}", body: { ...read.json, password: "changed" }, status: 201 }),
    {
      get: "/_session",
      as: { name: "{ann.name}", password: "changed" },
      json: { userCtx: { name: "{ann.name}" } },
      eventually: true,
    },
    { get: "/_session", as: "{ann}", fails: UNAUTHORIZED },
  ],
};
