/** Parses the file that lists the server's admins. No error repeats a line, because it may hold a password. */
import { OperatorError } from "../errors.js";

export interface Admin {
  readonly name: string;
  readonly password: string;
}

/** These are the hashes of CouchDB's `[admins]` and of htpasswd. Whoever had read one could sign in with it. */
const HASH = /^(?:-(?:pbkdf2|hashed)[-:]|\$(?:2[aby]|apr1|[56])\$|\{SHA\})/;

/** Each line is `name:password`, a comment or blank. `fixed` is the admin of `SHARDFEED_ADMIN`, if there is one. */
export function parseAdminList(text: string, fixed: Admin | undefined): Admin[] {
  const admins = new Map<string, Admin>();
  // Trimming also removes the byte order mark that joining two files leaves in the middle.
  for (const [index, line] of text
    .split(/\r\n?|\n/)
    .map((each) => each.trim())
    .entries()) {
    if (line === "" || line.startsWith("#")) continue;
    const fault = (problem: string): OperatorError => new OperatorError(`Line ${index + 1} ${problem}.`);
    const colon = line.indexOf(":");
    const [name, password] = [line.slice(0, Math.max(colon, 0)).trim(), line.slice(colon + 1).trim()];
    if (name === "" || password === "") throw fault("must be name:password, with neither part empty");
    // A heading that has a colon must not become an admin whose password anyone can guess.
    if (/[\s"]/.test(name)) throw fault("must be name:password, with no space or quote in the name");
    if (/^(?:user|name|username):password$/i.test(line)) throw fault("is a heading: begin it with #");
    if (/\s#/.test(password)) throw fault("has a comment after the password: give it a line of its own");
    if (HASH.test(password)) throw fault("has a hash where the password itself belongs");
    if (name === fixed?.name) throw fault("names the admin of SHARDFEED_ADMIN");
    if (admins.has(name)) throw fault("repeats the name of an earlier line");
    admins.set(name, { name, password });
  }
  if (admins.size === 0 && !fixed) throw new OperatorError("It names no admin, and SHARDFEED_ADMIN is not set.");
  return [...admins.values()];
}
