/** `$regex` is written in PCRE. This respells it for JavaScript, and refuses what has no equivalent. */
import { ApiError, excerpt, messageOf } from "../errors.js";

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
    return new RegExp(respell(pattern), "u");
  } catch (error) {
    const cause = messageOf(error).split(": ").at(-1);
    throw new ApiError("bad_request", `The $regex '${excerpt(pattern)}' is malformed or not supported: ${cause}.`);
  }
}

/** Options are spelled out, because they may apply to a part of the pattern. */
function respell(pattern: string): string {
  const tokens: string[] = pattern.match(TOKEN) ?? [];
  const outer: string[] = [];
  let options = "";
  let source = "";
  for (let token = tokens.shift(); token !== undefined; token = tokens.shift()) {
    const setting = /^\(\?([imsx]*)-?([imsx]*)([:)])$/.exec(token);
    if (setting) {
      const [, on, off = "", end] = setting;
      if (end === ":") outer.push(options);
      if (end === ":") source += "(?:";
      options = [...new Set(options + on)].filter((option) => !off.includes(option)).join("");
    } else if (token.startsWith("(?#") || (options.includes("x") && /^\s$/.test(token))) continue;
    else if (token === "#" && options.includes("x")) tokens.splice(0, tokens.indexOf("\n") + 1 || tokens.length);
    else if (token.startsWith("(?P=")) source += `\\k<${token.slice(4, -1)}>`;
    else if (token === "[") source += respellClass(tokens, options.includes("i"));
    else {
      if (token.startsWith("(")) outer.push(options);
      if (token === ")") options = outer.pop() ?? "";
      source += respellAtom(token, options);
    }
  }
  return source;
}

function respellAtom(token: string, options: string): string {
  if (token === ".") return options.includes("s") ? "[^]" : "[^\\n]";
  if (token === "^") return options.includes("m") ? "(?<![^\\n])" : "^";
  if (token === "$") return options.includes("m") ? "(?![^\\n])" : END;
  if (/^(?:[()|*+?]|\{\d)/.test(token)) return token.replace("(?P<", "(?<");
  if (token.startsWith("[:")) throw new Error("a POSIX class belongs inside brackets");
  const text = literalOf(token);
  if (text === undefined) return OUTSIDE_CLASS.get(token) ?? respellEscape(token);
  return [...text].map((char) => (options.includes("i") ? `[${bothCases(char)}]` : quote(char))).join("");
}

/** Takes the tokens up to the closing bracket. */
function respellClass(tokens: string[], caseless: boolean): string {
  const negated = tokens[0] === "^" ? tokens.shift() : "";
  let members = "";
  let afterSet = false;
  for (let token = tokens.shift(); token !== "]" || members === ""; token = tokens.shift()) {
    if (token === undefined) throw new Error("a bracket is not closed");
    const text = literalOf(token);
    const isRange = token === "-" && !afterSet && !/^(?:\\[dDwWsShpP]|\[:)/.test(tokens[0] ?? "");
    afterSet = /^(?:\\[dDwWsShpP]|\[:)/.test(token);
    if (isRange) members += "-";
    else if (token.startsWith("[:")) members += POSIX_CLASSES.get(token.slice(2, -2)) ?? unknown(token);
    else if (text !== undefined) members += [...text].map(quote).join("");
    else members += token === "\\h" ? "\\t\\x20" : respellEscape(token);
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

function respellEscape(token: string): string {
  const [, letter, name] = /^\\([pP])\{?(\w+)\}?$/.exec(token) ?? [];
  if (name) return `\\${letter}{${name.length > 2 && name !== "Any" ? "Script=" : ""}${name}}`;
  return /^\\[\dbBcdDfknrsStvwW]/.test(token) ? token : unknown(token);
}

function unknown(token: string): never {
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
