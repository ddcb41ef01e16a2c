/** `shardfeed consume`: a worker whose handler is a command or an HTTP endpoint. */
import { type Batch, ShardfeedError, type WorkerEvent } from "@shardfeed/client";
import { messageOf, OperatorError } from "@shardfeed/core";
import type { ClientOptions } from "../client/options.js";
import { retryOptions, withDatabase } from "../client/typed-client.js";
import { pluralize, printable, printError } from "../terminal/output.js";
import { stopSignal } from "../terminal/signals.js";
import type { Source } from "./delivery.js";
import { execBatch, NotStartedError } from "./exec-sink.js";
import { PostSink } from "./post-sink.js";

const EXEC_SECONDS_DEFAULT = 600;
const POST_SECONDS_DEFAULT = 60;

const OUTCOMES: Record<WorkerEvent["type"], string> = {
  failed: "failed",
  sink_unavailable: "will be tried again",
  failing_on_everything: "failed like all before it, so no more is parked until a batch succeeds (see --park-streak)",
  lease_lost: "lost its lease, and may be delivered again",
};

export interface ConsumeOptions extends ClientOptions {
  readonly exec?: string;
  readonly post?: string;
  readonly concurrency?: number;
  readonly batchSize?: number;
  readonly timeout?: number;
  readonly parkStreak?: number;
  readonly follow: boolean;
  readonly retryFor?: number;
}

export async function consume(db: string, name: string, options: ConsumeOptions): Promise<void> {
  const { concurrency, batchSize: limit, parkStreak, follow, retryFor, json } = options;
  const deliver = chooseSink({ db, consumer: name }, options);
  const neverStarted = new AbortController();
  let hasStarted = false;
  const handler = async (batch: Batch): Promise<void> => {
    try {
      await deliver(batch);
      hasStarted = true;
    } catch (error) {
      // A command that has never run is mistyped, while one that has is more likely being deployed.
      if (!(error instanceof NotStartedError)) hasStarted = true;
      else if (!hasStarted) neverStarted.abort(new OperatorError(printable(error.message)));
      throw error;
    }
  };
  const report = (text: string, details: object): void =>
    json ? console.error(JSON.stringify(details)) : printError(printable(text));
  const onEvent = ({ error, ...event }: WorkerEvent): void => {
    if (neverStarted.signal.aborted) return;
    const { type, range, rows, attempt } = event;
    const reason = messageOf(error);
    const subject = `A batch of ${pluralize(rows, "row")} of ${range}, on attempt ${attempt},`;
    report(`${subject} ${OUTCOMES[type]}. ${reason}`, { ...event, reason });
  };
  const retries = {
    ...retryOptions(retryFor, (reason) => report(reason, { type: "outage", reason })),
    retryForSeconds: retryFor,
  };
  const signal = AbortSignal.any([stopSignal(), neverStarted.signal]);
  await withDatabase(db, options, (database) =>
    database
      .consumer(name)
      .run(handler, { ...retries, concurrency, limit, parkStreak, follow, onEvent, signal })
      .catch((error) => Promise.reject(withResetAdvice(error))),
  );
  neverStarted.signal.throwIfAborted();
}

function chooseSink(source: Source, { exec, post, timeout }: ConsumeOptions): (batch: Batch) => Promise<void> {
  if (exec !== undefined) return (batch) => execBatch(exec, source, batch, (timeout ?? EXEC_SECONDS_DEFAULT) * 1000);
  if (post === undefined) throw new OperatorError("Give --exec COMMAND or --post URL.");
  const sink = new PostSink(post, source, (timeout ?? POST_SECONDS_DEFAULT) * 1000);
  return (batch) => sink.post(batch);
}

function withResetAdvice(error: unknown): unknown {
  if (!(error instanceof ShardfeedError) || !["rolled_back", "since_trimmed"].includes(error.code)) return error;
  return new ShardfeedError(error.code, `${error.message} See "shardfeed consumers reset --help".`);
}
