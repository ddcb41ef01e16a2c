/** Helpers for the text that goes to the server and comes from it. */
const EXCERPT_LENGTH_MAX = 100;

/** Returns undefined if the text is not JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Shortens text, without cutting a surrogate pair in two. */
export function excerpt(text: string, lengthMax = EXCERPT_LENGTH_MAX): string {
  return text.length <= lengthMax ? text : `${text.slice(0, lengthMax - 1).replace(/[\ud800-\udbff]$/, "")}…`;
}

/** A selector that is given as JSON text goes in as it is, so that its numbers are not rounded. */
export function bodyWithSelector(members: object, selector: object | string | undefined): string {
  if (typeof selector !== "string") return JSON.stringify({ ...members, selector });
  if (parseJson(selector) === undefined) throw new TypeError("`selector` must be an object, or its JSON text.");
  const others = JSON.stringify(members).slice(1, -1);
  return `{"selector":${selector}${others && `,${others}`}}`;
}
