/** Decides what of a request's URL may go in a log. */
import { excerpt } from "../errors.js";

const PATH_LENGTH_MAX = 1024;
/** Any other parameter may be a credential, for a filter or a gateway, and so may its name. */
const LOGGED_OPTIONS = new Set([
  ...["feed", "since", "limit", "filter", "style", "heartbeat", "timeout", "descending", "ranges", "channels"],
  ...["include_docs", "attachments", "conflicts", "rev", "revs", "open_revs", "new_edits", "validate", "q", "n", "w"],
]);
/** A request to a proxy has a scheme and a host before its path, and the host may follow a password. */
const URL_PARTS = /^(?:[a-z][a-z\d+.-]*:\/\/[^/?#]*)?([^?#]*)(?:\?([^#]*))?/i;

export interface LoggedUrl {
  /** The path as it was sent, with its percent escapes. */
  readonly path: string;
  readonly query?: Readonly<Record<string, string>>;
}

export function loggedUrl(url: string): LoggedUrl {
  const [, whole = "", search = ""] = URL_PARTS.exec(url) ?? [];
  const path = whole.length > PATH_LENGTH_MAX ? `${whole.slice(0, PATH_LENGTH_MAX)}…` : whole;
  const options = [...new URLSearchParams(search)].filter(([name]) => LOGGED_OPTIONS.has(name));
  if (options.length === 0) return { path };
  // A client that appends `?token=…` to a URL that already has a query puts the token in the last option's value.
  const shown = (text: string): string => excerpt(text.split(/[?;]/, 1)[0] ?? "");
  return { path, query: Object.fromEntries(options.map(([name, text]) => [name, shown(text)])) };
}
