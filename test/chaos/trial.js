// One scenario's cluster: the faults that it can suffer, and the record of every request made of it.
import { cpSync } from "node:fs";
import { join } from "node:path";
import { until } from "../support/cluster.js";
import { Ledger } from "./ledger.js";

export const DB = "/chaos";
const REPAIR_TIMEOUT_MS = 60_000;

export class Trial {
  ledger = new Ledger();
  /** `{ what, excused }` for each request that failed. */
  failures = [];
  /** The scenario's own expectations that were not met. The ledger's counts are checked separately. */
  problems = [];
  /** What a scenario measured, for the lines below the table. */
  notes = [];
  slowestMs = 0;
  repairMs;
  /** The nodes that were killed and have not yet connected again. */
  #down = new Set();
  #majorityBackAt = Number.NEGATIVE_INFINITY;

  constructor(cluster) {
    this.cluster = cluster;
    this.nodes = cluster.nodes;
  }

  expect(condition, problem) {
    if (!condition) this.problems.push(problem);
  }

  note(text) {
    this.notes.push(text);
  }

  /** Never retries. Resolves with the answer and its times, or with undefined once the failure is recorded. */
  async request(method, path, { statuses, ...options }) {
    const sentAt = performance.now();
    const answer = await this.cluster.http
      .request(method, DB + path, options)
      .catch((error) => ({ status: "nothing", text: error.message }));
    const answeredAt = performance.now();
    if (options.query?.feed !== "longpoll") this.slowestMs = Math.max(this.slowestMs, answeredAt - sentAt);
    if (statuses.includes(answer.status)) return { ...answer, sentAt, answeredAt };
    const excused = this.isExcused({ method, status: answer.status, sentAt, answeredAt });
    this.failures.push({ what: `${method} ${path} answered ${answer.status}: ${answer.text.slice(0, 200)}`, excused });
    return undefined;
  }

  /** Only a read while a majority is down may fail. */
  isExcused({ method, status, sentAt }) {
    return method === "GET" && status === 503 && !this.hadMajoritySince(sentAt);
  }

  get #hasMajority() {
    return this.#down.size * 2 < this.nodes.length;
  }

  /** Whether a majority has been up ever since `time`. */
  hadMajoritySince(time) {
    return this.#hasMajority && time >= this.#majorityBackAt;
  }

  async kill(...nodes) {
    const kill = { from: performance.now(), to: Number.POSITIVE_INFINITY };
    this.ledger.kills.push(kill);
    for (const node of nodes) this.#down.add(node);
    await Promise.all(nodes.map((node) => this.cluster.kill(node)));
    kill.to = performance.now();
  }

  async start(...nodes) {
    await Promise.all(nodes.map((node) => this.cluster.start(node, { connected: false })));
    await this.cluster.untilLive();
    if (!this.#hasMajority) this.#majorityBackAt = performance.now();
    for (const node of nodes) this.#down.delete(node);
  }

  /** Starts nodes, and times their repair from before their processes exist. */
  revive(...nodes) {
    return this.#repair(nodes, () => this.start(...nodes));
  }

  freeze(node) {
    const from = performance.now();
    this.cluster.freeze(node);
    this.ledger.kills.push({ from, to: performance.now() });
  }

  thaw(node) {
    return this.#repair([node], () => this.cluster.thaw(node));
  }

  async wipe(node) {
    await this.kill(node);
    await this.cluster.wipe(node);
  }

  /** Copies the directory of a node that is paused meanwhile. */
  backUp(node) {
    this.cluster.freeze(node);
    cpSync(this.cluster.dirOf(node), this.#backupOf(node), { recursive: true });
    this.cluster.thaw(node);
  }

  /** Puts a node's backup in place of its directory, and leaves the node stopped. */
  async restore(node) {
    await this.wipe(node);
    cpSync(this.#backupOf(node), this.cluster.dirOf(node), { recursive: true });
  }

  /** Waits until the nodes' copies are current and reach as far as any copy did when all of them were first live. */
  async untilRepaired(nodes = this.nodes) {
    const read = async () => Object.values((await this.cluster.http.read(`${DB}/_ranges`)).ranges);
    const isLive = ({ copies }) => nodes.every((node) => copies[node].live);
    const wait = { timeoutMs: REPAIR_TIMEOUT_MS, what: `the repair of ${nodes}` };
    const first = await until(async () => {
      const ranges = await read();
      return ranges.every(isLive) && ranges;
    }, wait);
    const goals = first.map(({ copies }) => Math.max(...Object.values(copies).map(({ high }) => high ?? 0)));
    const isRepaired = ({ copies }, range) =>
      nodes.every((node) => copies[node].current && copies[node].high >= goals[range]);
    await until(async () => (await read()).every(isRepaired), wait);
  }

  /** Every document that is stored, and the tombstones of those that the ledger knows. */
  async stored() {
    const { http } = this.cluster;
    const { rows } = await http.read(`${DB}/_all_docs`, { include_docs: true, conflicts: true });
    const conflicts = rows.flatMap(({ id, doc }) => (doc._conflicts ?? []).map((rev) => `${id} ${rev}`));
    this.expect(conflicts.length === 0, `${conflicts.length} conflicts, such as ${conflicts[0]}`);
    const keys = this.ledger.finalWrites().flatMap(({ id, deleted }) => (deleted ? [id] : []));
    const tombstones = (await http.post(`${DB}/_all_docs`, { keys })).body.rows;
    return [...rows, ...tombstones].flatMap(({ id, value }) =>
      value ? [{ id, rev: value.rev, deleted: value.deleted === true }] : [],
    );
  }

  async #repair(nodes, bringBack) {
    const began = performance.now();
    await bringBack();
    await this.untilRepaired(nodes);
    this.repairMs = Math.max(this.repairMs ?? 0, performance.now() - began);
  }

  #backupOf(node) {
    return join(this.cluster.dir, `${node}.backup`);
  }
}
