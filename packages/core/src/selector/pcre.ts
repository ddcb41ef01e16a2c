/** Translates a `$regex` from PCRE, which CouchDB uses, to JavaScript. What has no equivalent is refused. */
import { badRequest, excerpt, messageOf } from "../errors.js";

/** Matches one token: a quoted run, an escape, a POSIX class, a comment, a group's opening, a count, or a character. */
const TOKEN =
  /\\Q.*?(?:\\E|$)|\\(?:[pPxk]\{[^}]*\}|k<\w+>|[pPc].|x[\da-fA-F]{2}|0[0-7]{0,2}|\d+|.)|\[:\^?[a-z]+:\]|\(\?#[^)]*\)|\(\?[imsx]*(?:-[imsx]+)?[:)]|\(\?P=\w+\)|\(\?P?<\w+>|\(\?<?[=!]|\{\d+(?:,\d*)?\}|./gsu;

const POSIX_CLASSES = new Map(
  Object.entries({
    alnum: "0-9A-Za-z",
    alpha: "A-Za-z",
    ascii: "\\x00-\\x7f",
    blank: " \\t",
    cntrl: "\\x00-\\x1f\\x7f",
    digit: "0-9",
    graph: "!-~",
    lower: "a-z",
    print: " -~",
    punct: "!-\\/:-@\\[-`\\{-~",
    space: "\\s",
    upper: "A-Z",
    word: "\\w",
    xdigit: "0-9A-Fa-f",
  }),
);
const END = "(?=\\n?$)";
const OUTSIDE_CLASS = new Map([
  ["\\A", "^"],
  ["\\z", "$"],
  ["\\Z", END],
  ["\\h", "[ \\t]"],
  ["\\H", "[^ \\t]"],
  ["\\N", "[^\\n]"],
  ["\\R", "(?:\\r\\n|[\\n-\\r])"],
]);
const LETTERS = [..."abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"];

export function compilePcre(pattern: string): RegExp {
  try {
    return new RegExp(translate(pattern), "u");
  } catch (error) {
    const cause = messageOf(error).split(": ").at(-1);
    throw badRequest(`The $regex '${excerpt(pattern)}' is malformed or not supported: ${cause}.`);
  }
}

/** Options such as `(?i)` are applied to each atom, not as flags, because they may cover only part of the pattern. */
function translate(pattern: string): string {
  const tokens: string[] = pattern.match(TOKEN) ?? [];
  const outerOptions: string[] = [];
  let options = "";
  let source = "";
  for (let token = tokens.shift(); token !== undefined; token = tokens.shift()) {
    const setting = /^\(\?([imsx]*)-?([imsx]*)([:)])$/.exec(token);
    if (setting) {
      const [, on, off = "", end] = setting;
      if (end === ":") outerOptions.push(options);
      if (end === ":") source += "(?:";
      options = [...new Set(options + on)].filter((option) => !off.includes(option)).join("");
    } else if (token.startsWith("(?#") || (options.includes("x") && /^\s$/.test(token))) continue;
    else if (token === "#" && options.includes("x")) tokens.splice(0, tokens.indexOf("\n") + 1 || tokens.length);
    else if (token.startsWith("(?P=")) source += `\\k<${token.slice(4, -1)}>`;
    else if (token === "[") source += translateClass(tokens, options.includes("i"));
    else {
      if (token.startsWith("(")) outerOptions.push(options);
      if (token === ")") options = outerOptions.pop() ?? "";
      source += translateAtom(token, options);
    }
  }
  return source;
}

function translateAtom(token: string, options: string): string {
  if (token === ".") return options.includes("s") ? "[^]" : "[^\\n]";
  if (token === "^") return options.includes("m") ? "(?<![^\\n])" : "^";
  if (token === "$") return options.includes("m") ? "(?![^\\n])" : END;
  if (/^(?:[()|*+?]|\{\d)/.test(token)) return token.replace("(?P<", "(?<");
  if (token.startsWith("[:")) throw new Error("a POSIX class belongs inside brackets");
  const text = literalOf(token);
  if (text === undefined) return OUTSIDE_CLASS.get(token) ?? translateEscape(token);
  return [...text].map((char) => (options.includes("i") ? `[${bothCases(char)}]` : quote(char))).join("");
}

/** Translates a character class, consuming `tokens` up to the closing bracket. */
function translateClass(tokens: string[], caseless: boolean): string {
  const negated = tokens[0] === "^" ? tokens.shift() : "";
  let members = "";
  let afterSet = false;
  for (let token = tokens.shift(); token !== "]" || members === ""; token = tokens.shift()) {
    if (token === undefined) throw new Error("a bracket is not closed");
    const text = literalOf(token);
    const isRange = token === "-" && !afterSet && !/^(?:\\[dDwWsShpP]|\[:)/.test(tokens[0] ?? "");
    afterSet = /^(?:\\[dDwWsShpP]|\[:)/.test(token);
    if (isRange) members += "-";
    else if (token.startsWith("[:")) members += POSIX_CLASSES.get(token.slice(2, -2)) ?? rejectUnknown(token);
    else if (text !== undefined) members += [...text].map(quote).join("");
    else members += token === "\\h" ? "\\t\\x20" : translateEscape(token);
  }
  if (!caseless) return `[${negated}${members}]`;
  const folded = new RegExp(`[${members}]`, "iu");
  // After the letters, a leading hyphen would make a range.
  const rest = members.replace(/^-/, "\\-");
  return `[${negated}${LETTERS.filter((letter) => folded.test(letter)).join("")}${rest}]`;
}

/** The text that a token stands for, unless it is an escape with a meaning of its own. */
function literalOf(token: string): string | undefined {
  if (token === "\\") throw new Error("it ends in a backslash");
  if (!token.startsWith("\\")) return token;
  if (token.startsWith("\\Q")) return token.slice(2).replace(/\\E$/, "");
  if (/^\\x./.test(token)) return String.fromCodePoint(Number(`0x${token.slice(2).replace(/[{}]/g, "")}`));
  if (token.startsWith("\\0")) return String.fromCodePoint(Number.parseInt(token.slice(1), 8));
  if (token === "\\e") return "\x1b";
  return /^\\[\da-zA-Z]/.test(token) ? undefined : token.slice(1);
}

function translateEscape(token: string): string {
  const [, letter, name] = /^\\([pP])\{?(\w+)\}?$/.exec(token) ?? [];
  if (name) return `\\${letter}{${name.length > 2 && name !== "Any" ? "Script=" : ""}${name}}`;
  return /^\\[\dbBcdDfknrsStvwW]/.test(token) ? token : rejectUnknown(token);
}

function rejectUnknown(token: string): never {
  throw new Error(`${excerpt(token)} is unknown`);
}

function bothCases(char: string): string {
  return [char, char.toLowerCase(), char.toUpperCase()]
    .filter((each) => each.length === char.length)
    .map(quote)
    .join("");
}

function quote(char: string): string {
  return /[a-zA-Z]/.test(char) ? char : `\\u{${(char.codePointAt(0) as number).toString(16)}}`;
}
