/**
 * `shardfeed mirror`: connects to the two servers, and then copies (copy/), or only looks (inspect/). Both speak
 * CouchDB's replication protocol through protocol/.
 */
import { setMaxListeners } from "node:events";
import { OperatorError } from "@shardfeed/core";
import type { Context } from "./context.js";
import { copy } from "./copy/copy.js";
import { check } from "./inspect/check.js";
import { verify } from "./inspect/verify.js";
import type { MirrorOptions } from "./options.js";
import { connect, parseAddress } from "./protocol/connect.js";
import { Database } from "./protocol/database.js";
import { Report } from "./report.js";

export async function mirror(sourceUrl: string, targetUrl: string, options: MirrorOptions): Promise<void> {
  const from = parseAddress("source", sourceUrl, options);
  const to = parseAddress("target", targetUrl, options);
  const report = new Report(options);
  const stop = new AbortController();
  const { signal } = stop;
  // Every request in flight listens to the signal, and their number is bounded elsewhere.
  setMaxListeners(0, signal);
  const source = await connect(from, options, report.warn, signal);
  const target = await connect(to, options, report.warn, signal);
  const named =
    from.database !== undefined && to.database !== undefined
      ? { source: new Database(source, from.database), target: new Database(target, to.database) }
      : undefined;
  if (source.settings.url === target.settings.url && from.database === to.database) {
    throw new OperatorError("The source and the target are the same.");
  }
  if (options.readOnly && !target.settings.features.includes("mirror")) {
    throw new OperatorError("--read-only needs a target that has viewers, which is Shardfeed 0.2.0 or later.");
  }

  const context: Context = { source, target, named, options, report, signal };
  if (options.check) return check(context);
  if (options.verify) return verify(context);
  for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => stop.abort());
  await copy(context);
}
