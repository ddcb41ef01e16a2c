/**
 * Guest code that adds `Intl`, `localeCompare` and the `toLocale…` methods. QuickJS has no locale data, so each call
 * goes to the host as JSON, where host-intl.ts answers it.
 */
export const GUEST_INTL = `(function (callHost) {
  const { parse, stringify } = JSON, { exec } = RegExp.prototype;
  // These characters collate in the order of their codes, and lower case breaks a tie first. A sort of such strings
  // saves a call of the host for each comparison.
  const PLAIN = /^[ .0-9A-Za-z-]*$/;

  function call(service, method, locales, options, ...args) {
    const answer = parse(callHost(stringify([service, method, locales ?? [], options ?? {}, args])));
    if (answer.error) throw new (answer.error === "TypeError" ? TypeError : RangeError)(answer.message);
    return answer.value;
  }

  // Numbers travel as text, because JSON has no NaN, Infinity, -0 or big integers.
  const number = (value) => (typeof value === "bigint" ? String(value) : Object.is(+value, -0) ? "-0" : String(+value));
  const time = (value = Date.now()) => number(value);
  const SERVICES = {
    Collator: { compare: [String, String] },
    DateTimeFormat: { format: [time], formatToParts: [time] },
    DisplayNames: { of: [String] },
    ListFormat: { format: [Array.from], formatToParts: [Array.from] },
    NumberFormat: { format: [number], formatToParts: [number] },
    PluralRules: { select: [number] },
    RelativeTimeFormat: { format: [number, String], formatToParts: [number, String] },
  };

  const Intl = { getCanonicalLocales: (locales) => call("Intl", "getCanonicalLocales", locales) };
  for (const [service, methods] of Object.entries(SERVICES)) {
    Intl[service] = function (locales, options) {
      const instance = Object.create(Intl[service].prototype);
      const resolved = call(service, "resolvedOptions", locales, options);
      instance.resolvedOptions = () => ({ ...resolved });
      for (const [method, types] of Object.entries(methods)) {
        instance[method] = (...args) => call(service, method, locales, options, ...types.map((to, at) => to(args[at])));
      }
      return instance;
    };
    Intl[service].supportedLocalesOf = (locales) => call(service, "supportedLocalesOf", locales);
  }

  function define(target, name, value) {
    Object.defineProperty(target, name, { value, writable: true, configurable: true });
  }

  define(globalThis, "Intl", Intl);
  define(String.prototype, "localeCompare", function (other, locales, options) {
    "use strict";
    const a = this.toString(), b = String(other);
    if (locales !== undefined || options !== undefined || !exec.call(PLAIN, a) || !exec.call(PLAIN, b)) {
      return call("Collator", "compare", locales, options, a, b);
    }
    const left = a.toLowerCase(), right = b.toLowerCase();
    if (left !== right) return left < right ? -1 : 1;
    return a === b ? 0 : a > b ? -1 : 1;
  });
  for (const method of ["toLocaleLowerCase", "toLocaleUpperCase"]) {
    define(String.prototype, method, function (locales) {
      return call("String", method, locales, undefined, String(this));
    });
  }
  for (const { prototype } of [Number, BigInt]) {
    define(prototype, "toLocaleString", function (locales, options) {
      return call("NumberFormat", "format", locales, options, number(this.valueOf()));
    });
  }
  for (const method of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) {
    define(Date.prototype, method, function (locales, options) {
      return call("Date", method, locales, options, number(this.getTime()));
    });
  }
  define(Array.prototype, "toLocaleString", function (locales, options) {
    return Array.from(this, (item) => item?.toLocaleString(locales, options) ?? "").join();
  });
})`;
