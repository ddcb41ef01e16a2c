// A database with `channel_access`, and users who join and leave its teams.
import { Client } from "./client.js";
import { createDatabase, Database } from "./database.js";

const PASSWORD = "pw";
/** Every user has this role, which makes them a member. */
const MEMBER_ROLE = "app";

export const CHANNEL_SECURITY = {
  channel_access: true,
  members: { roles: [MEMBER_ROLE] },
  admins: { roles: ["boss"] },
};

/**
 * @param {Client} admin
 * @param {string} name
 * @param {{ q?: number, n?: number }} [shape]
 */
export async function createTeamDatabase(admin, name, shape) {
  const db = await createDatabase(admin, name, shape);
  const { status, text } = await admin.put(`${db.path}/_security`, CHANNEL_SECURITY);
  if (status !== 200) throw new Error(`Setting _security answered ${status}: ${text}`);
  return db;
}

/**
 * Creates the user, or changes their roles and keeps their password. Resolves with `db` as that user reaches it.
 * @param {Database} db As the admin reaches it.
 * @param {string} name
 * @param {string[]} roles
 */
export async function setRoles(db, name, roles) {
  const path = `/_users/org.couchdb.user:${encodeURIComponent(name)}`;
  /** @type {import("./client.js").Answer<object>} */
  const before = await db.http.get(path);
  const user = before.status === 200 ? before.body : { name, type: "user", password: PASSWORD };
  const { status, text } = await db.http.put(path, { ...user, roles: [MEMBER_ROLE, ...roles] });
  if (status !== 201) throw new Error(`Writing user ${name} answered ${status}: ${text}`);
  return new Database(new Client(db.http.url, { auth: `${name}:${PASSWORD}` }), db.path);
}
