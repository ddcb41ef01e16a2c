/** Gives each path one spelling before it is routed, so that the routes and the access checks see the same one. */

/** Matches a path with a doubled slash, a slash at its end, or an escaped underscore first in a segment. */
const UNUSUAL_PATH = /^[^?]*?(?:\/\/|\/%5f|[^?]\/(?:\?|$))/i;
/** A request to a proxy has the scheme and the host before its path. */
const URL_PARTS = /^([a-z]+:\/\/[^/?]*)?([^?]*)(.*)$/is;

/** As in CouchDB, empty segments do not count, and `%5Fchanges` is `_changes`. The query stays as it is. */
export function normalizeUrl(url: string): string {
  if (!UNUSUAL_PATH.test(url)) return url;
  const [, origin = "", path = "", query = ""] = URL_PARTS.exec(url) ?? [];
  const segments = path.split("/").flatMap((segment) => (segment ? [segment.replace(/^%5f/i, "_")] : []));
  return `${origin}/${segments.join("/")}${query}`;
}
