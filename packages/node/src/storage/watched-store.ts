/**
 * Wraps a store so that `onFailure` learns of a failed call before its caller does. `write` and `close` are passed
 * through, because the group commit makes those calls itself and so sees them fail.
 */
import type { Store } from "./store.js";

export function watchStore(store: Store, onFailure: (error: unknown) => void): Store {
  const report = (error: unknown): never => {
    onFailure(error);
    throw error;
  };
  return {
    get(key) {
      try {
        return store.get(key);
      } catch (error) {
        return report(error);
      }
    },
    getBytes: (key) => store.getBytes(key).catch(report),
    values: (options) => store.values(options).catch(report),
    entries: (options) => store.entries(options).catch(report),
    write: (changes) => store.write(changes),
    clear: (range) => store.clear(range).catch(report),
    compact: (range) => store.compact(range).catch(report),
    isBacklogged: () => store.isBacklogged(),
    size: (range) => store.size(range).catch(report),
    freeBytes: () => store.freeBytes().catch(report),
    close: () => store.close(),
  };
}
