// Child processes and temporary directories, none of which outlive this process.
import { spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { until } from "./until.js";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const BIN = join(ROOT, "packages/cli/bin/shardfeed.js");
const OUTPUT_LENGTH_MAX = 1_000_000;

const groups = new Set();
const dirs = new Set();
let reaper;

function tellReaper() {
  if (!reaper) {
    const script = fileURLToPath(new URL("reaper.js", import.meta.url));
    reaper = spawn(process.execPath, [script], { detached: true, stdio: ["pipe", "ignore", "ignore"] });
    reaper.unref();
    reaper.stdin.unref();
  }
  reaper.stdin.write(`${JSON.stringify({ groups: [...groups], dirs: [...dirs] })}\n`);
}

function forgetGroup(group) {
  if (groups.delete(group)) tellReaper();
}

/** Returns whether anything was there to take the signal. */
function send(pid, signal) {
  try {
    return process.kill(pid, signal);
  } catch (error) {
    if (error.code === "ESRCH") return false;
    throw error;
  }
}

export function makeTempDir() {
  const dir = mkdtempSync(join(tmpdir(), "shardfeed-"));
  dirs.add(dir);
  tellReaper();
  return dir;
}

export function removeTempDir(dir) {
  rmSync(dir, { recursive: true, force: true, maxRetries: 10 });
  dirs.delete(dir);
  tellReaper();
}

/** Settings of the developer's shell, and of an enclosing `npm run`, must not reach what is tested. */
function cleanEnvironment() {
  const leaks =
    /^(SHARDFEED_((ADMIN|SECRET)(_FILE)?$|TLS_|LOG_FORMAT$)|npm_(package|lifecycle)_|npm_config_(local_|global_)?prefix$|NODE_ENV$)/;
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !leaks.test(name)));
}

/** A command in a process group of its own, so that whatever it starts can be ended with it. */
export class Process {
  stdout = "";
  stderr = "";
  /** `{ code, signal }`, once the process has ended and everything that shares its output has too. */
  exit;
  #label;

  constructor(command, args, { cwd, env } = {}) {
    this.#label = [command, ...args].join(" ");
    const options = { cwd, env: { ...cleanEnvironment(), ...env }, detached: true, stdio: ["ignore", "pipe", "pipe"] };
    const child = spawn(command, args, options);
    this.pid = child.pid;
    for (const stream of ["stdout", "stderr"]) {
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

  /** Signals the process alone, or with `group` all that it started, as Ctrl-C does. */
  signal(signal, { group = false } = {}) {
    if (!groups.has(this.pid)) return;
    if (group) send(-this.pid, signal);
    else if (!this.exit) send(this.pid, signal);
  }

  /** Resolves with the match of `pattern` in the standard output. */
  printed(pattern, timeoutMs) {
    return this.#until(`print ${pattern}`, timeoutMs, () => {
      const match = this.stdout.match(pattern);
      if (!match && this.exit) throw new Error(`It ended with ${this.exit.signal ?? this.exit.code}`);
      return match;
    });
  }

  async ended(timeoutMs) {
    await this.#until("end", timeoutMs, () => this.exit);
    return { ...this.exit, stdout: this.stdout, stderr: this.stderr };
  }

  async destroy() {
    this.signal("SIGKILL", { group: true });
    await this.ended();
    forgetGroup(this.pid);
  }

  async #until(verb, timeoutMs, condition) {
    try {
      return await until(condition, { timeoutMs, what: "it" });
    } catch (error) {
      throw new Error(`\`${this.#label}\` did not ${verb}. ${error.message}. Its output:\n${this.output.slice(-4000)}`);
    }
  }
}

/** `bin` is the command of another release. */
export function shardfeed(args, { bin = BIN, ...options } = {}) {
  return new Process(process.execPath, [bin, ...args.map(String)], options);
}

/** Runs a command to its end, and resolves with its standard output. Fails unless it succeeds. */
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
