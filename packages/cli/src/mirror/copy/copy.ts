/** `shardfeed mirror` without `--check` or `--verify`: copies once or for ever, and sums up. */
import pLimit from "p-limit";
import { CommandError, EXIT } from "../../terminal/exit.js";
import { pluralize } from "../../terminal/output.js";
import { type Context, listPairs, type Pair } from "../context.js";
import { DATABASES_AT_ONCE_MAX, FollowAll } from "./follow-all.js";
import { Job } from "./job.js";
import { LagReporter, sumUp, type Totals } from "./lag.js";
import { pause } from "./pause.js";
import { SourceMissing } from "./replication.js";

const PROGRESS_MS = 1000;
const WAIT_MS = 5000;
const ERROR_PAUSE_MS = 2000;
/** A mirror that never catches up still looks at the settings after this many batches. */
const TURN_BATCHES = 200;

export async function copy(context: Context): Promise<void> {
  const { options, named, report, signal } = context;
  const only = named && new Job(context, named);
  const jobs = new Map<string, Job>(only && [[only.pair.source.name, only]]);
  const lag = new LagReporter(context);
  const timer = setInterval(() => {
    if (only?.hasStarted === false) return;
    const totals = sumUp(context, jobs.values());
    report.progress(describeProgress(totals));
    lag.report(totals);
  }, PROGRESS_MS);
  try {
    if (only) await (options.follow ? followOne(context, only) : only.copyAll());
    else await (options.follow ? new FollowAll(context, jobs).run() : copyEvery(context, jobs));
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    clearInterval(timer);
  }
  if (!signal.aborted) await lag.withdraw();

  const { databases, written, refused, problems } = sumUp(context, jobs.values());
  const place = named ? `to ${named.target.url}` : `in ${pluralize(databases, "database")}`;
  report.conclude(`Copied ${pluralize(written, "revision")} ${place}.`, { databases, written, refused, problems });
  if (signal.aborted && !options.follow) throw new CommandError(EXIT.failed, "Stopped early. Run it again to go on.");
  if (refused > 0) throw new CommandError(EXIT.problemsFound, `${pluralize(refused, "revision")} did not arrive.`);
  if (problems > 0) throw new CommandError(EXIT.problemsFound, `${pluralize(problems, "problem")} remained.`);
}

function describeProgress({ written, pending, refused, lag_seconds }: Totals): string {
  const state = pending > 0 ? `${pluralize(pending, "change")} to go` : lag_seconds < 1 ? "caught up" : "waiting";
  return `${pluralize(written, "revision")} copied, ${refused} refused, ${state}`;
}

async function copyEvery(context: Context, jobs: Map<string, Job>): Promise<void> {
  const copyOne = async (pair: Pair): Promise<void> => {
    const { name } = pair.source;
    const job = new Job(context, pair);
    jobs.set(name, job);
    try {
      await job.copyAll();
    } catch (error) {
      if (!(error instanceof SourceMissing)) return job.fail(error);
      context.report.find({ db: name, reason: "It was deleted on the source meanwhile." });
      jobs.delete(name);
    }
  };
  const limit = pLimit(DATABASES_AT_ONCE_MAX);
  await Promise.all((await listPairs(context)).map((pair) => limit(copyOne, pair)));
}

async function followOne(context: Context, job: Job): Promise<never> {
  for (;;) {
    try {
      await job.advance(TURN_BATCHES, WAIT_MS);
    } catch (error) {
      // Once the mirror has started, even a 401 or a 404 may pass, as when a node of the source is being replaced.
      if (!job.hasStarted) throw error;
      job.fail(error);
      await pause(context, ERROR_PAUSE_MS);
    }
  }
}
