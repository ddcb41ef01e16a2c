/** An `Env` for tests, with real time and no log. */
export const env = {
  now: () => performance.now(),
  after(delayMs, action) {
    const timer = setTimeout(action, delayMs);
    return () => clearTimeout(timer);
  },
  soon: (action) => void setImmediate(action),
  log: { warn() {}, error() {} },
};
