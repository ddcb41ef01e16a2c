/**
 * Sources of regular expressions for compact JSON. Whatever they match is valid JSON, but they match no white space and
 * no deep nesting, so a text that does not match must still be parsed. Each character leaves only one way to go on, so
 * a match fails in linear time.
 */

const UNESCAPED = /[ !#-[\]-\uffff]*/.source;
const ESCAPE = /\\(?:["\\/bfnrt]|u[\da-fA-F]{4})/.source;
const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/.source;
export const STRING_PATTERN = `"${UNESCAPED}(?:${ESCAPE}${UNESCAPED})*"`;

/** Each item is followed by a comma and more, or by the end. Naming `item` only once keeps nested patterns short. */
function itemsPattern(open: string, item: string, close: string): string {
  return `\\${open}(?:${item}(?:,(?!\\${close})|(?=\\${close})))*\\${close}`;
}

export function listPattern(item: string): string {
  return itemsPattern("[", item, "]");
}

/** An object with at most `depth` levels of objects and lists, itself included. */
export function objectPattern(depth: number): string {
  return itemsPattern("{", `${STRING_PATTERN}:${valuePattern(depth - 1)}`, "}");
}

function valuePattern(depth: number): string {
  const nested = depth > 0 ? `|${listPattern(valuePattern(depth - 1))}|${objectPattern(depth)}` : "";
  return `(?:${STRING_PATTERN}|${NUMBER}|true|false|null${nested})`;
}
