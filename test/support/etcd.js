// Starts a real etcd on loopback: the one that TEST_ETCD names, or else the one on the path. It needs no test runner.
//
//   const etcd = await startEtcd();
//   const cluster = await startCluster({ coordinators: 2, etcd: etcd.url });
//   await etcd.kill();
//   await etcd.start();
//   await etcd.stop();
import { spawnSync } from "node:child_process";
import { cpSync, readFileSync, rmSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { reservePorts } from "./ports.js";
import { makeTempDir, Process, removeTempDir, run } from "./processes.js";
import { reportSkipped } from "./programs.js";
import { until } from "./until.js";

const COMMAND = process.env.TEST_ETCD || "etcd";
const REQUEST_MS_MAX = 10_000;

/** @param {string} text */
export const base64 = (text) => Buffer.from(text).toString("base64");

/**
 * Whether there is an etcd to start. If not, this reports that `what` is skipped, or fails if `TEST_ETCD` is set.
 * @param {string} what
 */
export function hasEtcd(what) {
  if (spawnSync(COMMAND, ["--version"]).status === 0) return true;
  if (process.env.TEST_ETCD) throw new Error(`TEST_ETCD is ${COMMAND}, which does not run`);
  reportSkipped(what, "install etcd-server, or set TEST_ETCD to the program");
  return false;
}

/**
 * With `tls`, etcd accepts only clients that present `etcd.files.cert`. `flags` go to etcd.
 * @param {{ tls?: boolean, flags?: string[] }} [options]
 */
export async function startEtcd({ tls = false, flags = [] } = {}) {
  const etcd = new Etcd(await reservePorts(2), tls, flags);
  try {
    if (tls) await etcd.makeCertificates();
    await etcd.start();
    return etcd;
  } catch (error) {
    await etcd.stop();
    throw error;
  }
}

class Etcd {
  #reservation;
  #flags;
  /** @type {Process | undefined} */
  #process;
  #dir = makeTempDir();
  #data = join(this.#dir, "data");

  /**
   * @param {import("./ports.js").Reservation} reservation
   * @param {boolean} tls
   * @param {string[]} flags
   */
  constructor(reservation, tls, flags) {
    this.#reservation = reservation;
    this.#flags = flags;
    this.port = reservation.ports[0];
    this.url = `${tls ? "https" : "http"}://127.0.0.1:${this.port}`;
  }

  /** One self-signed certificate serves both ends. It has no common name, which the gateway would refuse. */
  async makeCertificates() {
    const [cert, key] = ["cert.pem", "key.pem"].map((name) => join(this.#dir, name));
    const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /O=test".split(" ");
    await run("openssl", [...request, "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]);
    this.files = { ca: cert, cert, key };
    this.tls = Object.fromEntries(Object.entries(this.files).map(([name, path]) => [name, readFileSync(path, "utf8")]));
    const flags = ["--cert-file", cert, "--key-file", key, "--trusted-ca-file", cert, "--client-cert-auth"];
    this.#flags = [...this.#flags, ...flags];
  }

  async start() {
    const peer = `http://127.0.0.1:${this.#reservation.ports[1]}`;
    const settings = {
      "data-dir": this.#data,
      "listen-client-urls": this.url,
      "advertise-client-urls": this.url,
      "listen-peer-urls": peer,
      "initial-advertise-peer-urls": peer,
      "initial-cluster": `default=${peer}`,
      "heartbeat-interval": 10,
      "election-timeout": 100,
    };
    const flags = Object.entries(settings).map(([name, value]) => `--${name}=${value}`);
    // Debian builds for more architectures than etcd admits to.
    const env = process.arch === "arm64" ? { ETCD_UNSUPPORTED_ARCH: "arm64" } : {};
    const child = new Process(COMMAND, [...flags, ...this.#flags], { env });
    this.#process = child;
    await until(async () => {
      if (child.exit) throw new Error(`etcd ended:\n${child.output}`);
      return (await this.call("maintenance/status").catch(() => undefined))?.leader;
    });
  }

  /**
   * Makes a request to etcd's JSON gateway, which must succeed.
   * @param {string} path
   * @param {object} [body]
   * @param {string} [token]
   */
  async call(path, body = {}, token = undefined) {
    const options = { method: "POST", agent: false, signal: AbortSignal.timeout(REQUEST_MS_MAX), ...this.tls };
    /** @type {http.IncomingMessage} */
    const response = await new Promise((resolve, reject) => {
      const request = (this.tls ? https : http).request(`${this.url}/v3/${path}`, options, resolve);
      if (token) request.setHeader("authorization", token);
      request.on("error", reject).end(JSON.stringify(body));
    });
    const answer = /** @type {Record<string, unknown>} */ (await json(response));
    if (response.statusCode !== 200) throw new Error(`etcd's ${path}: ${JSON.stringify(answer)}`);
    return answer;
  }

  /**
   * Turns authentication on, with a user who may use only the keys under `prefix`.
   * @param {string} name
   * @param {string} password
   * @param {string} prefix
   */
  async requireUser(name, password, prefix) {
    await this.call("auth/role/add", { name });
    const perm = { permType: "READWRITE", key: base64(`${prefix}/`), range_end: base64(`${prefix}0`) };
    await this.call("auth/role/grant", { name, perm });
    for (const user of [name, "root"]) {
      await this.call("auth/user/add", { name: user, password });
      await this.call("auth/user/grant", { user, role: user });
    }
    await this.call("auth/enable");
  }

  kill() {
    return this.#process?.destroy();
  }

  freeze() {
    this.#process?.signal("SIGSTOP");
  }

  thaw() {
    this.#process?.signal("SIGCONT");
  }

  /** Stops etcd, copies its data and starts it again. Resolves with a function that kills it and restores the copy. */
  async backUp() {
    const backup = join(this.#dir, "backup");
    await this.kill();
    rmSync(backup, { recursive: true, force: true });
    cpSync(this.#data, backup, { recursive: true });
    await this.start();
    return async () => {
      await this.wipe();
      cpSync(backup, this.#data, { recursive: true });
    };
  }

  async wipe() {
    await this.kill();
    rmSync(this.#data, { recursive: true, force: true });
  }

  async stop() {
    await this.#process?.destroy();
    removeTempDir(this.#dir);
    await this.#reservation.release();
  }
}
