// The routes of the server, the spellings of a path, and what an older CouchDB leaves in `_security` and `_users`.
import { createHash } from "node:crypto";
import { containing } from "../patterns.js";

const UNAUTHORIZED = "401 unauthorized";
const ANN = { name: "{ann.name}", password: "{ann.password}" };

export default {
  "GET _dbs_info describes the databases that _all_dbs lists": [
    { write: "a" },
    {
      get: '/_dbs_info?startkey="{db}"&endkey="{db}"',
      json: [{ key: "{db}", info: { db_name: "{db}", doc_count: 1 } }],
    },
    { get: '/_dbs_info?startkey="{db}"&descending=true&limit=1', json: [{ key: "{db}" }] },
    { get: '/_dbs_info?startkey="{db}"&endkey="{db}"&skip=1', json: [] },
    { get: "/_dbs_info", as: null, fails: UNAUTHORIZED },
  ],

  "_active_tasks is a list for the admin": [
    { get: "/_active_tasks", keep: "tasks" },
    ({ tasks }) => ({ check: Array.isArray(tasks.json), is: true }),
    { get: "/_active_tasks", as: null, fails: UNAUTHORIZED },
  ],

  "empty segments of a path do not count, and an underscore may be escaped": [
    { write: "a//b" },
    { get: "/{db}//_changes", ids: ["a//b"] },
    { get: "/{db}/%5Fchanges//", ids: ["a//b"] },
    { get: '/{db}//_all_docs?key="a//b"', json: { rows: [{ id: "a//b" }] } },
    { get: "/{db}///a%2F%2Fb/", json: { _id: "a//b" } },
    { put: "_design//app", body: {}, status: 201, json: { id: "_design/app" } },
    { put: "file/x//y/", body: "hi", headers: { "content-type": "text/plain" }, status: 201 },
    { get: "file/x%2Fy", text: "hi" },
  ],

  "_session challenges with basic=true, and redirects to next or fail": [
    { account: "ann" },
    { get: "/_session?basic=true", as: null, fails: UNAUTHORIZED },
    { get: "/_session?basic=true", as: "{ann}" },
    {
      post: "/_session?next=/in&fail=/out",
      as: null,
      body: ANN,
      status: 302,
      responseHeaders: { location: /\/in$/, "set-cookie": containing(/^AuthSession=[^;]/) },
    },
    {
      post: "/_session?next=/in&fail=/out",
      as: null,
      body: { ...ANN, password: "wrong" },
      status: 302,
      responseHeaders: { location: /\/out$/ },
    },
    { post: "/_session?next=elsewhere", as: null, body: ANN, fails: "400 bad_request" },
    { delete: "/_session?next=/bye", status: 302, responseHeaders: { location: /\/bye$/ } },
  ],

  "the old readers are the members, unless there are members": [
    { account: "ann" },
    { configure: "_security", value: { readers: { names: ["{ann.name}"] } } },
    { get: "_changes", as: null, fails: UNAUTHORIZED },
    { put: "a", as: "{ann}", body: {}, status: 201 },
    { configure: "_security", value: { readers: { names: ["{ann.name}"] }, members: { names: ["other"] } } },
    { get: "a", as: "{ann}", fails: "403 forbidden", eventually: true },
  ],

  "a user may have the role _metrics, and a hash of the scheme simple": [
    { account: "ann", roles: ["_metrics"] },
    { get: "/_users/{ann.id}", keep: "read" },
    ({ read: { json } }) => ({
      put: "/_users/{ann.id}",
      body: {
        ...{ _rev: json._rev, type: "user", name: json.name, roles: json.roles },
        ...{ salt: "salt", password_sha: createHash("sha1").update("oldsalt").digest("hex") },
      },
      status: 201,
    }),
    { get: "/_session", as: { ...ANN, password: "old" }, json: { userCtx: { roles: ["_metrics"] } }, eventually: true },
  ],
};
