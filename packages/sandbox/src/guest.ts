/**
 * The JavaScript that runs inside QuickJS, around a user's function. It is a function of the kind, the source, the
 * design document and, for a filter, the function that prepares `req`. It returns the function that runs a batch of
 * inputs. A script can tamper with any of it, so the host checks what comes back.
 */
export const GUEST = String.raw`(function (kind, source, designJson, prepareRequest) {
  const LOGGED_MAX = 10, TEXT_LENGTH_MAX = 4096, STARTS_MAX = 100, REFUSALS = ["forbidden", "unauthorized"];
  const { parse, stringify } = JSON, { now } = Date;
  const design = parse(designJson), modules = new Map();
  let logged = [], main;

  function textOf(value) {
    const text = typeof value === "string" || value instanceof Error ? value : stringify(value);
    return String(text).slice(0, TEXT_LENGTH_MAX);
  }

  function requireFrom(directory) {
    return function (name) {
      // A regex here would overwrite the script's RegExp.$1.
      const path = name.startsWith("./") || name.startsWith("../") ? directory.slice() : [];
      for (const part of name.split("/")) {
        if (part === "..") path.pop();
        else if (part !== ".") path.push(part);
      }
      const id = path.join("/");
      if (modules.has(id)) return modules.get(id).exports;
      const text = path.reduce((at, part) => (at && Object.hasOwn(at, part) ? at[part] : undefined), design);
      if (typeof text !== "string") throw new Error("the design document has no module " + name);
      const module = { id, exports: {} };
      modules.set(id, module);
      try {
        const load = new Function("module", "exports", "require", text);
        load.call(module.exports, module, module.exports, requireFrom(path.slice(0, -1)));
      } catch (error) {
        modules.delete(id);
        throw error;
      }
      return module.exports;
    };
  }

  Object.assign(globalThis, {
    require: requireFrom([]),
    log(message) {
      if (logged.length < LOGGED_MAX) logged.push(textOf(message));
    },
    isArray: Array.isArray,
    toJSON: stringify,
    sum: (values) => Object.values(values ?? []).reduce((total, value) => total + value, 0),
  });
  // CouchDB offers the helpers of views, lists and search to every script, so shared modules may refer to them.
  for (const name of ["emit", "index", "provides", "registerType", "start", "send", "getRow"]) {
    globalThis[name] = function () {};
  }

  // CouchDB allows statements before the function, and a semicolon after it.
  function compile() {
    try {
      return new Function("return (" + source + "\n)");
    } catch (error) {
      const starts = Array.from(source.matchAll(/\bfunction\b/g), ({ index }) => index).slice(-STARTS_MAX);
      // An empty match leaves RegExp.lastMatch and its kin as they are in a new interpreter.
      /^/.test("");
      for (const at of [...starts.reverse(), 0]) {
        try {
          return new Function(source.slice(0, at) + "\n;var $main = " + source.slice(at) + "\n;return $main");
        } catch {}
      }
      throw error;
    }
  }

  function validate(args) {
    try {
      main.apply(design, args);
      return true;
    } catch (thrown) {
      const error = REFUSALS.find((name) => thrown?.[name] !== undefined);
      if (error) return { error, reason: textOf(thrown[error]) };
      if (Array.isArray(thrown) && thrown[0] === "error" && REFUSALS.includes(thrown[1])) {
        return { error: thrown[1], reason: textOf(thrown[2]) };
      }
      if (isOutOfMemory(thrown)) throw thrown;
      return { error: "script_error", reason: textOf(thrown) };
    }
  }

  // QuickJS throws null when it has no memory left even for the error.
  function isOutOfMemory(thrown) {
    return thrown === null || (thrown instanceof InternalError && thrown.message === "out of memory");
  }

  return function (sharedJson, lines, sliceMs) {
    const verdicts = [], deadline = now() + Number(sliceMs);
    logged = [];
    try {
      main ??= compile()();
      if (typeof main !== "function") {
        main = undefined;
        throw "it is not a function";
      }
      const req = kind === "filter" && lines ? prepareRequest(parse(sharedJson)[0]) : undefined;
      for (const line of lines ? lines.split("\n") : []) {
        if (kind === "filter") verdicts.push(!!main.call(design, parse(line), req));
        else verdicts.push(validate(parse("[" + line + "]").concat(parse(sharedJson))));
        if (now() > deadline) break;
      }
      return stringify({ verdicts, logged });
    } catch (thrown) {
      if (isOutOfMemory(thrown)) throw thrown;
      return stringify({ verdicts, logged, thrown: textOf(thrown), compiled: !!main });
    }
  };
})`;
