/** What becomes of JSON text in CouchDB, which parses a document where Shardfeed keeps it as it was written. */
import { excerpt } from "../errors.js";

/** Calls `replace` with each string and number of valid JSON text, and leaves out the white space between them. */
function mapTokens(json: string, replace: (token: string) => string): string {
  const next = /"|-?\d[\d.eE+-]*|\s+/g;
  let result = "";
  let done = 0;
  for (let match = next.exec(json); match; match = next.exec(json)) {
    let end = next.lastIndex;
    if (match[0] === '"') {
      while (end < json.length && json[end] !== '"') end += json[end] === "\\" ? 2 : 1;
      next.lastIndex = ++end;
    }
    const token = json.slice(match.index, end);
    result += json.slice(done, match.index) + (/^\s/.test(token) ? "" : replace(token));
    done = end;
  }
  return result + json.slice(done);
}

function isInteger(token: string): boolean {
  return /^-?\d+$/.test(token);
}

/** Explains why CouchDB would refuse this valid JSON. Returns undefined if it would not. */
export function couchDbProblem(json: string): string | undefined {
  let problem: string | undefined;
  mapTokens(json, (token) => {
    if (!token.startsWith('"')) {
      // Erlang's integers have no limit, but its floats have no infinity.
      if (!isInteger(token) && !Number.isFinite(Number(token))) problem ??= `the number ${excerpt(token)}`;
    } else if (/\\ud/i.test(token) && !(JSON.parse(token) as string).isWellFormed()) {
      problem ??= `the lone surrogate in ${excerpt(token)}`;
    }
    return "";
  });
  return problem && `CouchDB cannot store ${problem}.`;
}

/** Gives every spelling of the same strings and numbers one form. Integers keep all of their digits. */
export function canonicalJson(json: string): string {
  return mapTokens(json, (token) => {
    if (token.startsWith('"')) return token.includes("\\") ? JSON.stringify(JSON.parse(token)) : token;
    if (isInteger(token)) return token === "-0" ? "0" : token;
    return Number.isFinite(Number(token)) ? String(Number(token)) : token;
  });
}
