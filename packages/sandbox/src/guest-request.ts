/**
 * Guest code that turns the `req` that a coordinator sends into the one that CouchDB gives a filter. What is sent has
 * the form of release 0.1.0, which nodes of that release pass on as it is: the body and the parameters are text, and
 * headers are spelled as the client spelled them. Scripts that expect that form keep working.
 */
import { RequestUsage, type Script } from "@shardfeed/core";

/** CouchDB decodes these parameters as JSON, and not their other spellings, such as `start_key`. */
const JSON_PARAMETERS = ["key", "startkey", "endkey", "descending"];

/** The argument of `GUEST_REQUEST`: which parts of `req` to decode for this script. */
export function decodingPlan(script: Script): string {
  const usage = new RequestUsage(script);
  const parameters = JSON_PARAMETERS.filter((name) => !usage.decodesParameter(name));
  const strings = parameters.filter((name) => usage.needsString(name));
  return JSON.stringify({ body: !usage.readsBodyAsText(), parameters, strings });
}

export const GUEST_REQUEST = `(function (planJson) {
  const { parse } = JSON, plan = parse(planJson);
  // None of these is a likely name for a member of a body, where a script would take it for one that was posted.
  const TEXT_METHODS = ["indexOf", "lastIndexOf", "charAt", "substring", "substr", "toLowerCase", "toUpperCase"];

  function addHidden(target, name, value) {
    if (Object.hasOwn(target, name)) return;
    Object.defineProperty(target, name, { value, writable: true, configurable: true });
  }

  // A decoded object turns back into its text where a string is needed, as in JSON.parse(req.body).
  function decode(text) {
    let value;
    try {
      value = parse(text);
    } catch {
      return text;
    }
    if (value === null || typeof value !== "object" || Array.isArray(value)) return value;
    const textual = {};
    addHidden(textual, Symbol.toPrimitive, () => text);
    for (const name of ["toString", ...TEXT_METHODS]) addHidden(textual, name, (...args) => text[name](...args));
    return Object.setPrototypeOf(value, textual);
  }

  function capitalize(name) {
    return name.split("-").map((word) => word.charAt(0).toUpperCase() + word.slice(1).toLowerCase()).join("-");
  }

  return function (req) {
    const { headers: sent = {}, query = {}, cookie = {} } = req;
    req.headers = Object.fromEntries(Object.entries(sent).map(([name, value]) => [capitalize(name), value]));
    for (const [name, value] of Object.entries(sent)) addHidden(req.headers, name, value);
    const cookies = Object.entries(cookie).map((pair) => pair.join("="));
    if (cookies.length > 0) addHidden(req.headers, "Cookie", cookies.join("; "));
    for (const name of plan.parameters.filter((each) => Object.hasOwn(query, each))) {
      const value = decode(query[name]);
      if (typeof value === "string" || !plan.strings.includes(name)) query[name] = value;
    }
    if (plan.body && req.method === "POST") req.body = decode(req.body);
    // Made here, because requests that differ in it could not share a scan.
    req.uuid = Array.from({ length: 32 }, () => Math.floor(Math.random() * 16).toString(16)).join("");
    return req;
  };
})`;
