import { type ChildProcess, spawn } from "node:child_process";
import { OperatorError } from "@shardfeed/core";
import { type LogLevel, readLogFormat } from "../server/settings.js";
import { TLS_VARIABLES } from "../server/tls-options.js";
import { COMPLAINT_PREFIX } from "../terminal/terminal.js";
import type { NodePlan } from "./cluster-directory.js";

const START_MS_MAX = 60_000;
const STOP_MS_MAX = 5_000;
const HELD_LOG_LENGTH_MAX = 64 * 1024;
/** The nodes stay on loopback, where they need no TLS, and are given the secret itself. */
const WITHHELD = ["SHARDFEED_ADMIN", "SHARDFEED_ADMIN_FILE", "SHARDFEED_SECRET_FILE", ...TLS_VARIABLES];

/** Left alone, glibc keeps freed memory in an arena for each thread, and soon that of large buffers too. */
const MALLOC_SETTINGS = { MALLOC_ARENA_MAX: "2", MALLOC_MMAP_THRESHOLD_: "131072", MALLOC_TRIM_THRESHOLD_: "1048576" };

/** A `shardfeed node` that runs as a child of `cluster`. */
export class NodeProcess {
  readonly name: string;
  /** The program and its arguments. */
  readonly command: readonly [string, ...string[]];
  /** Resolves with how it ended, as in "was killed by SIGKILL". */
  readonly ended: Promise<string>;
  readonly #child: ChildProcess;
  /** Its log is held back while the cluster starts, so that a failed start is told in one line. */
  #heldLog: string | undefined = "";

  constructor({ name, dir, port }: NodePlan, secret: string, logLevel: LogLevel) {
    this.name = name;
    const script = process.argv[1] as string;
    this.command = [process.execPath, script, "node", "--name", name, "--dir", dir, "--port", String(port)];
    const [program, ...args] = this.command;
    this.#child = spawn(program, args, {
      env: {
        ...MALLOC_SETTINGS,
        ...process.env,
        ...Object.fromEntries(WITHHELD.map((variable) => [variable, undefined])),
        SHARDFEED_SECRET: secret,
        SHARDFEED_LOG: logLevel,
        SHARDFEED_LOG_FORMAT: readLogFormat(),
      },
      // Nothing is sent on the IPC channel: the node stops when it closes.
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

  /** A node prints nothing until it listens. */
  async listening(): Promise<void> {
    let timer: NodeJS.Timeout | undefined;
    const fault = await new Promise<string | undefined>((resolve) => {
      timer = setTimeout(resolve, START_MS_MAX, `it took more than ${START_MS_MAX / 1000} s.`);
      this.#child.stdout?.on("data", () => resolve(undefined));
      void this.ended.then((how) => resolve(this.#complaint() ?? `it ${how}. ${this.#heldLog ?? ""}`));
    });
    clearTimeout(timer);
    if (fault !== undefined) throw new OperatorError(`${this.name} did not start: ${fault}`);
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

  #complaint(): string | undefined {
    const line = this.#heldLog?.split("\n").find((each) => each.startsWith(COMPLAINT_PREFIX));
    return line?.slice(COMPLAINT_PREFIX.length);
  }
}
