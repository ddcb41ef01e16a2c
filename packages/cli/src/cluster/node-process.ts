/** A `shardfeed node` that runs as a child process of `cluster` or `demo`. */
import { type ChildProcess, spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { OperatorError, type Secrets } from "@shardfeed/core";
import { TLS_VARIABLES } from "../server/options.js";
import { type LogLevel, readLogFormat } from "../server/settings.js";
import { ERROR_PREFIX } from "../terminal/output.js";
import type { NodePlan } from "./cluster-directory.js";

const START_MS_MAX = 60_000;
const STOP_MS_MAX = 5_000;
const HELD_LOG_LENGTH_MAX = 64 * 1024;
/** Children need no TLS, since they stay on loopback, and no secret file, since they are given the secret itself. */
const WITHHELD_VARIABLES = [
  "SHARDFEED_ADMIN",
  "SHARDFEED_ADMIN_FILE",
  "SHARDFEED_SECRET_FILE",
  "SHARDFEED_PREVIOUS_SECRET_FILE",
  ...TLS_VARIABLES,
];

/** Without these, glibc keeps freed memory in an arena for each thread, and soon keeps freed large buffers too. */
const MALLOC_SETTINGS = { MALLOC_ARENA_MAX: "2", MALLOC_MMAP_THRESHOLD_: "131072", MALLOC_TRIM_THRESHOLD_: "1048576" };

/** bin/shardfeed.js gives its own process the same flags, with a higher minimum for a coordinator's larger heap. */
const HEAP_FLAGS = [
  // By default the old generation grows by up to 300% between collections.
  "--heap-growing-percent=40",
  // V8 counts buffers against the old generation, so without a minimum every 8 MiB of them would cause a collection.
  "--initial-old-space-size=36",
  // Entries that wait for a commit look long-lived to V8, which then makes all later ones in the old generation.
  "--no-allocation-site-pretenuring",
];
// By default the young generation grows to 32 MiB or more at the first burst. A flag would override NODE_OPTIONS.
if (!/max.semi.space.size/.test(process.env.NODE_OPTIONS ?? "")) HEAP_FLAGS.push("--max-semi-space-size=8");

export class NodeProcess {
  readonly name: string;
  /** The program and its arguments. */
  readonly command: readonly string[];
  /** Resolves with how it ended, as in "was killed by SIGKILL". */
  readonly ended: Promise<string>;
  readonly #child: ChildProcess;
  /** The node's log is held back while the cluster starts, so that a failed start can be reported in one line. */
  #heldLog: string | undefined = "";

  constructor({ name, dir, port }: NodePlan, { secret, previousSecret }: Secrets, logLevel: LogLevel) {
    this.name = name;
    const script = process.argv[1] as string;
    const args = [...HEAP_FLAGS, script, "node", "--name", name, "--dir", dir, "--port", String(port)];
    this.command = [process.execPath, ...args];
    this.#child = spawn(process.execPath, args, {
      env: {
        ...MALLOC_SETTINGS,
        ...process.env,
        ...Object.fromEntries(WITHHELD_VARIABLES.map((variable) => [variable, undefined])),
        SHARDFEED_SECRET: secret,
        SHARDFEED_PREVIOUS_SECRET: previousSecret,
        SHARDFEED_LOG: logLevel,
        SHARDFEED_LOG_FORMAT: readLogFormat(),
      },
      // Nothing is sent on the IPC channel. It closes when this process ends, and the node then stops.
      stdio: ["ignore", "pipe", "pipe", "ipc"],
    });
    this.#child.stderr?.setEncoding("utf8").on("data", (text: string) => {
      if (this.#heldLog === undefined) process.stderr.write(text);
      else this.#heldLog = (this.#heldLog + text).slice(-HELD_LOG_LENGTH_MAX);
    });
    this.ended = new Promise((resolve) => {
      this.#child.on("error", (error) => resolve(`could not be run (${error.message})`));
      this.#child.on("close", (code, signal) => resolve(signal ? `was killed by ${signal}` : `exited with ${code}`));
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  /** Resolves at the first output, because a node prints nothing until it listens. */
  async listening(): Promise<void> {
    const problem = await Promise.race([
      new Promise<undefined>((resolve) => this.#child.stdout?.on("data", () => resolve(undefined))),
      this.ended.then((how) => this.#printedError() ?? `it ${how}. ${this.#heldLog ?? ""}`),
      sleep(START_MS_MAX, `it took more than ${START_MS_MAX / 1000} s.`, { ref: false }),
    ]);
    if (problem !== undefined) throw new OperatorError(`${this.name} did not start: ${problem}`);
  }

  showLog(): void {
    if (this.#heldLog) process.stderr.write(this.#heldLog);
    this.#heldLog = undefined;
  }

  async stop(): Promise<void> {
    this.#child.kill("SIGTERM");
    const timer = setTimeout(() => this.#child.kill("SIGKILL"), STOP_MS_MAX);
    await this.ended;
    clearTimeout(timer);
  }

  #printedError(): string | undefined {
    const line = this.#heldLog?.split("\n").find((each) => each.startsWith(ERROR_PREFIX));
    return line?.slice(ERROR_PREFIX.length);
  }
}
