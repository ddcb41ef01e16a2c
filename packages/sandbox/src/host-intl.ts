/** Answers a script's calls of `Intl` with the host's locale data. Only JSON text crosses, in either direction. */
import { messageOf } from "@shardfeed/core";
import { LRUCache } from "lru-cache";

type Request = [service: string, method: string, locales: string | string[], options: object, args: unknown[]];
type Formatter = Record<string, (...args: unknown[]) => unknown>;

interface Service {
  new (locales: string[], options: object): object;
  supportedLocalesOf(locales: string[]): string[];
}

/** Stands in for the machine's locale, so that every node gives the same answer. */
const DEFAULT_LOCALE = "en-US";
/** The host's memory is not under the script's limit, so what a script can make it hold is bounded here. */
const REQUEST_LENGTH_MAX = 16 * 1024 * 1024;
const SETTINGS_LENGTH_MAX = 4096;
const FORMATTERS_KEPT = 64;

const { Collator, DateTimeFormat, DisplayNames, ListFormat, NumberFormat, PluralRules, RelativeTimeFormat } = Intl;
const SERVICES = new Map(
  Object.entries({ Collator, DateTimeFormat, DisplayNames, ListFormat, NumberFormat, PluralRules, RelativeTimeFormat }),
) as Map<string, Service>;
const METHODS = ["compare", "format", "formatToParts", "of", "resolvedOptions", "select"];
const DATE_METHODS = ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"] as const;
const STRING_METHODS = ["toLocaleLowerCase", "toLocaleUpperCase"] as const;

const formatters = new LRUCache<string, Formatter>({ max: FORMATTERS_KEPT });

/** Returns `{value}`, or `{error, message}` for the guest to throw. */
export function answerIntl(json: string): string {
  try {
    if (json.length > REQUEST_LENGTH_MAX) throw new RangeError("The text is too long for a locale's rules.");
    return JSON.stringify({ value: evaluate(JSON.parse(json) as Request) });
  } catch (error) {
    return JSON.stringify({
      error: error instanceof TypeError ? "TypeError" : "RangeError",
      message: messageOf(error),
    });
  }
}

/** A script can forge any request, so only the listed services and methods are ever looked up. */
function evaluate([name, method, wanted, options, args]: Request): unknown {
  const key = JSON.stringify([name, wanted, options]);
  if (key.length > SETTINGS_LENGTH_MAX) throw new RangeError("The locales and options are too long.");
  const locales = [wanted, DEFAULT_LOCALE].flat();
  const dateMethod = name === "Date" && DATE_METHODS.find((each) => each === method);
  if (dateMethod) return new Date(Number(args[0]))[dateMethod](locales, options);
  const stringMethod = name === "String" && STRING_METHODS.find((each) => each === method);
  if (stringMethod) return String(args[0])[stringMethod](locales);
  if (method === "getCanonicalLocales") return Intl.getCanonicalLocales(wanted);

  const service = SERVICES.get(name);
  if (service && method === "supportedLocalesOf") return service.supportedLocalesOf([wanted].flat());
  if (!service || !METHODS.includes(method)) throw new TypeError("Intl has no such method.");
  const formatter = formatters.get(key) ?? (new service(locales, options) as Formatter);
  formatters.set(key, formatter);
  return formatter[method]?.(...args);
}
