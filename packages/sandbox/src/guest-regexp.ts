/**
 * Guest code that adds `RegExp.$1` and the other legacy properties, which QuickJS lacks. Every method that matches
 * calls `exec` once that has been replaced, so this one place sees them all. It also takes QuickJS off its fast paths.
 */
export const GUEST_REGEXP = `(function () {
  const { exec, [Symbol.replace]: replace } = RegExp.prototype;
  let groups = [""], index = 0, subject = "", input = "";

  function remember(matched, at, text) {
    groups = matched;
    index = at;
    subject = input = text;
  }

  RegExp.prototype.exec = function (text) {
    const match = exec.call(this, text);
    // The groups are copied, because the script may change the array that it gets.
    if (match) remember(match.slice(), match.index, match.input);
    return match;
  };

  // All the matches are found before the first call of a replacer, which must still see its own.
  RegExp.prototype[Symbol.replace] = function (text, replacer) {
    if (typeof replacer !== "function") return replace.call(this, text, replacer);
    return replace.call(this, text, function (...args) {
      const at = args.findIndex((arg) => typeof arg === "number");
      remember(args.slice(0, at), args[at], args[at + 1]);
      return replacer(...args);
    });
  };

  function define(names, get, set = () => {}) {
    for (const name of names) Object.defineProperty(RegExp, name, { get, set, configurable: true });
  }

  define(["input", "$_"], () => input, (text) => { input = String(text); });
  define(["lastMatch", "$&"], () => groups[0]);
  define(["lastParen", "$+"], () => (groups.length > 1 && groups.at(-1)) || "");
  define(["leftContext", "$\\x60"], () => subject.slice(0, index));
  define(["rightContext", "$'"], () => subject.slice(index + groups[0].length));
  for (let group = 1; group <= 9; group++) define(["$" + group], () => groups[group] ?? "");
})`;
