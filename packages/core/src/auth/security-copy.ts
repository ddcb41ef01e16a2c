/** Rewrites a `_security` object for a copy of its database on another server, and says what would differ there. */
import { readJson } from "../text/json.js";
import { isObject, isStringList, parseObject } from "../text/values.js";
import {
  CLOUDANT_ANONYMOUS,
  cloudantGrants,
  couchSecurity,
  EMPTY_GROUP,
  type Group,
  isEmptyGroup,
  isFromCloudant,
  isSameGroup,
  malformedGroups,
  parseSecurity,
  SERVER_ADMIN_ROLE,
} from "./security.js";

const SUBJECT = "The security object";
const SERVER_ADMINS: Group = { ...EMPTY_GROUP, roles: new Set([SERVER_ADMIN_ROLE]) };
const CLOUDANT_ROLES_KEPT = ["_reader", "_writer", "_admin"];

/** Makes a viewer of everyone who could read, so that only admins can write. Admins and unknown members stay. */
export function readOnlySecurity(text: string): string {
  const { admins, members, viewers } = parseSecurity(text);
  const readers: Group = {
    names: new Set([...members.names, ...viewers.names]),
    roles: new Set([...members.roles, ...viewers.roles].filter((role) => role !== SERVER_ADMIN_ROLE)),
    isPublic: members.isPublic || viewers.isPublic,
  };
  return rewrite(text, { admins, members: SERVER_ADMINS, viewers: readers }, ["cloudant", "couchdb_auth_only"]);
}

/** The same object, except that no group holds everyone. */
export function withoutPublicAccess(text: string): string {
  const { admins, members, viewers } = parseSecurity(text);
  const groups = {
    admins,
    members: members.isPublic ? SERVER_ADMINS : members,
    viewers: { ...viewers, isPublic: false },
  };
  if (isEmptyGroup(groups.members)) groups.members = SERVER_ADMINS;
  return rewrite(text, groups, ["cloudant", "couchdb_auth_only"]);
}

/**
 * The same rights, in a form that gives nobody more on a plain CouchDB. That ignores `cloudant` and `viewers`, and
 * takes a database without members for public. Returns the text itself if it has such a form.
 */
export function portableSecurity(text: string): string {
  const fields = parseObject(text, SUBJECT);
  const { admins, members, viewers, channelAccess } = parseSecurity(text);
  // CouchDB knows no channels, and would show a member every document.
  if (channelAccess) return readOnlySecurity(text);
  const couch = couchSecurity(fields);
  const isSame = isSameGroup(couch.admins, admins) && isSameGroup(couch.members, members);
  // Release 0.1.0 ignores `readers`, and would make such a database public.
  if (isSame && malformedGroups(fields).length === 0 && fields.readers === undefined) return text;
  const listed = members.isPublic ? EMPTY_GROUP : isEmptyGroup(members) ? SERVER_ADMINS : members;
  return rewrite(text, { admins, members: listed, viewers }, []);
}

/** Sentences for an operator, on what the object does here that it may not do on the server that it comes from. */
export function securityNotes(text: string): string[] {
  const fields = parseObject(text, SUBJECT);
  const { members, viewers } = parseSecurity(text);
  const notes = malformedGroups(fields).map((key) => `\`${key}\` is malformed, so it grants nothing.`);
  if (members.isPublic) {
    notes.push("Anyone can read and write the database, even if the source's server makes every client sign in.");
  } else if (viewers.isPublic) notes.push("Anyone can read the database.");
  if (fields.viewers !== undefined && !isEmptyGroup(viewers)) {
    notes.push("`viewers` may read the database here. CouchDB and Cloudant ignore that group.");
  }
  return isFromCloudant(fields) ? [...notes, ...cloudantNotes(fields, members.isPublic || viewers.isPublic)] : notes;
}

function cloudantNotes(fields: Readonly<Record<string, unknown>>, anyoneReads: boolean): string[] {
  const { cloudant = {}, couchdb_auth_only: isOff = false } = fields;
  const notes: string[] = [];
  if (!isObject(cloudant) || !Object.values(cloudant).every(isStringList)) {
    notes.push("`cloudant` is malformed, and its malformed parts grant nothing.");
  }
  if (isOff !== false && couchSecurity(fields).members.isPublic) {
    notes.push("`couchdb_auth_only` is set and no members are listed, so the database is closed rather than public.");
  }
  for (const [name, roles] of cloudantGrants(fields)) {
    if (roles.length === 0) continue;
    const who = `Cloudant's ${JSON.stringify(name)}`;
    const isAnonymous = name === CLOUDANT_ANONYMOUS;
    const isAdmin = !isAnonymous && roles.includes("_admin");
    if (isAnonymous ? !anyoneReads : !isAdmin && !roles.includes("_reader")) {
      notes.push(`${who} gets no access, although it has ${roles.join(", ")}.`);
      continue;
    }
    if (!isAnonymous) notes.push(`${who} needs a user of that name in \`_users\`.`);
    else if (roles.includes("_admin")) notes.push(`${who} does not become an admin.`);
    const others = roles.filter((role) => !CLOUDANT_ROLES_KEPT.includes(role) && role !== "_replicator");
    if (others.length > 0 && !isAdmin) notes.push(`${who} gets nothing more by ${others.join(", ")}.`);
  }
  return notes;
}

/** Replaces the groups. Other members keep their text, since validators may read them. */
function rewrite(text: string, groups: Readonly<Record<string, Group>>, dropped: readonly string[]): string {
  const parts = Object.entries(groups)
    .filter(([key, group]) => key !== "viewers" || !isEmptyGroup(group))
    .map(([key, { names, roles, isPublic }]) => {
      return `"${key}":${JSON.stringify({ names: [...names], roles: [...roles], public: isPublic || undefined })}`;
    });
  const replaced = [...Object.keys(groups), "readers", ...dropped];
  readJson(text, SUBJECT, (reader) =>
    reader.members(SUBJECT, (name, nameJson) => {
      const value = reader.value();
      if (!replaced.includes(name)) parts.push(`${nameJson}:${value}`);
    }),
  );
  return `{${parts.join(",")}}`;
}
