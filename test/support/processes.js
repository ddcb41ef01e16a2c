// Child processes and temporary directories. None outlives this process, because `reaper.js` is told of each.
import { spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { until } from "./until.js";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const BIN = join(ROOT, "packages/cli/bin/shardfeed.js");
const OUTPUT_LENGTH_MAX = 1_000_000;

/**
 * @typedef {Record<string, string | undefined>} Environment An undefined value removes an inherited variable.
 * @typedef {{ cwd?: string, env?: Environment }} ProcessOptions
 */

/** @type {Set<number>} */
const groups = new Set();
/** @type {Set<string>} */
const dirs = new Set();
/** @type {import("node:net").Socket | undefined} */
let toReaper;

function tellReaper() {
  if (!toReaper) {
    const script = fileURLToPath(new URL("reaper.js", import.meta.url));
    const reaper = spawn(process.execPath, [script], { detached: true, stdio: ["pipe", "ignore", "ignore"] });
    reaper.unref();
    toReaper = /** @type {import("node:net").Socket} */ (reaper.stdin).unref();
  }
  toReaper.write(`${JSON.stringify({ groups: [...groups], dirs: [...dirs] })}\n`);
}

/** @param {number} group */
function forgetGroup(group) {
  if (groups.delete(group)) tellReaper();
}

/**
 * Returns whether there was a process to receive the signal.
 * @param {number} pid A negative number stands for a process group.
 * @param {NodeJS.Signals | 0} signal
 */
function send(pid, signal) {
  try {
    return process.kill(pid, signal);
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code === "ESRCH") return false;
    throw error;
  }
}

export function makeTempDir() {
  const dir = mkdtempSync(join(tmpdir(), "shardfeed-"));
  dirs.add(dir);
  tellReaper();
  return dir;
}

/** @param {string} dir */
export function removeTempDir(dir) {
  rmSync(dir, { recursive: true, force: true, maxRetries: 10 });
  dirs.delete(dir);
  tellReaper();
}

/** Settings of the developer's shell, and of an enclosing `npm run`, must not reach what is tested. */
function cleanEnvironment() {
  const leaks =
    /^(SHARDFEED_((ADMIN|(PREVIOUS_)?SECRET)(_FILE|_LIST)?$|TLS_|JWT_|TRUSTED_|LOG_(FORMAT|REQUESTS)$)|npm_(package|lifecycle)_|npm_config_(local_|global_)?prefix$|NODE_ENV$)/;
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !leaks.test(name)));
}

/** A command in a process group of its own, so that whatever it starts can be ended with it. */
export class Process {
  stdout = "";
  stderr = "";
  /**
   * Set once the process has ended, and everything that shares its output has too.
   * @type {{ code: number | null, signal: NodeJS.Signals | null } | undefined}
   */
  exit;
  #label;

  /**
   * @param {string} command
   * @param {string[]} args
   * @param {ProcessOptions} [options]
   */
  constructor(command, args, { cwd, env } = {}) {
    this.#label = [command, ...args].join(" ");
    const options = { cwd, env: { ...cleanEnvironment(), ...env }, detached: true };
    const child = spawn(command, args, { ...options, stdio: ["ignore", "pipe", "pipe"] });
    this.pid = child.pid;
    for (const stream of /** @type {const} */ (["stdout", "stderr"])) {
      child[stream].setEncoding("utf8").on("data", (text) => {
        this[stream] = (this[stream] + text).slice(-OUTPUT_LENGTH_MAX);
      });
    }
    child.on("error", (error) => {
      this.stderr += error.message;
    });
    child.on("close", (code, signal) => {
      this.exit = { code, signal };
      // Its children may live on, and are then left for `destroy`.
      if (this.pid !== undefined && !send(-this.pid, 0)) forgetGroup(this.pid);
    });
    if (this.pid !== undefined) groups.add(this.pid);
    tellReaper();
  }

  get output() {
    return this.stdout + this.stderr;
  }

  /**
   * Signals the process alone or, with `group`, all that it started too, as Ctrl-C does.
   * @param {NodeJS.Signals} signal
   */
  signal(signal, { group = false } = {}) {
    if (this.pid === undefined || !groups.has(this.pid)) return;
    if (group) send(-this.pid, signal);
    else if (!this.exit) send(this.pid, signal);
  }

  /**
   * Resolves with the match of `pattern` in the standard output, and fails if the process ends without one.
   * @param {RegExp} pattern
   * @param {number} [timeoutMs]
   */
  printed(pattern, timeoutMs) {
    return this.#until(`print ${pattern}`, timeoutMs, () => {
      const match = this.stdout.match(pattern);
      if (!match && this.exit) throw new Error(`It ended with ${this.exit.signal ?? this.exit.code}`);
      return match;
    });
  }

  /** @param {number} [timeoutMs] */
  async ended(timeoutMs) {
    const exit = await this.#until("end", timeoutMs, () => this.exit);
    return { ...exit, stdout: this.stdout, stderr: this.stderr };
  }

  async destroy() {
    this.signal("SIGKILL", { group: true });
    await this.ended();
    if (this.pid !== undefined) forgetGroup(this.pid);
  }

  /**
   * As `until`, with the command and its output in the error.
   * @template T
   * @param {string} verb
   * @param {number | undefined} timeoutMs
   * @param {() => T} condition
   */
  async #until(verb, timeoutMs, condition) {
    try {
      return await until(condition, { timeoutMs, what: "it" });
    } catch (error) {
      const { message } = /** @type {Error} */ (error);
      throw new Error(`\`${this.#label}\` did not ${verb}. ${message}. Its output:\n${this.output.slice(-4000)}`);
    }
  }
}

/**
 * Starts the `shardfeed` command: this checkout's, unless `bin` is the path of another.
 * @param {(string | number)[]} args
 * @param {ProcessOptions & { bin?: string, asCommand?: boolean }} [options] With `asCommand` the file is executed, as a shell
 *   would do it, which gives Node its launch flags.
 */
export function shardfeed(args, { bin = BIN, asCommand = false, cwd, env } = {}) {
  // Node would spend a tenth of a second reading the machine's extra certificates, which loopback has no use for.
  const options = { cwd, env: { NODE_EXTRA_CA_CERTS: undefined, ...env } };
  if (asCommand) return new Process(bin, args.map(String), options);
  return new Process(process.execPath, [bin, ...args.map(String)], options);
}

/**
 * Runs a command to its end, and resolves with its standard output. Fails unless the command succeeds.
 * @param {string} command
 * @param {string[]} args
 * @param {ProcessOptions & { timeoutMs?: number }} [options]
 */
export async function run(command, args, { timeoutMs, ...options } = {}) {
  const child = new Process(command, args, options);
  try {
    const { code } = await child.ended(timeoutMs);
    if (code !== 0) throw new Error(`\`${command} ${args.join(" ")}\` ended with ${code}:\n${child.output}`);
    return child.stdout;
  } finally {
    await child.destroy();
  }
}
