/** Lets a command finish its work in hand when it is told to stop. */

/** Aborts on SIGINT or SIGTERM. A second signal does not force an exit, because under npm one Ctrl-C arrives twice. */
export function stopSignal(): AbortSignal {
  const stop = new AbortController();
  for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => stop.abort());
  return stop.signal;
}
