// A trial whose cluster can grow, and whose coordinator can be killed under its clients.
import { COORDINATOR, prepareCluster } from "../../support/cluster.js";
import { reservePorts } from "../../support/ports.js";
import { startProxy } from "../../support/proxy.js";
import { DB, Trial } from "../trial.js";

const FIRST_NODES = ["node1", "node2", "node3"];
const NODES_MAX = 5;

/** The coordinator reaches node1 through `proxy`. The other nodes are not affected, because no node dials node1. */
export class ReshardTrial extends Trial {
  /** `{ from, to }`: when each kill of the coordinator was signalled, and when it listened again. */
  outages = [];
  /** Resolves when the coordinator listens. Clients wait for it, as they would behind a load balancer. */
  listening = Promise.resolve();
  #releasePort;

  static async prepare() {
    const cluster = await prepareCluster({ nodes: NODES_MAX });
    const { ports, release } = await reservePorts(1);
    return new ReshardTrial(cluster, await startProxy(ports[0], cluster.portOf("node1")), release);
  }

  constructor(cluster, proxy, releasePort) {
    super(cluster);
    this.proxy = proxy;
    this.#releasePort = releasePort;
  }

  async begin() {
    const nodes = FIRST_NODES.map((node) => this.cluster.start(node, { connected: false }));
    await Promise.all([this.#startCoordinator(), ...nodes]);
    await this.cluster.untilLive();
  }

  async end() {
    await Promise.all([this.cluster.stop(), this.proxy.close()]);
    await this.#releasePort();
  }

  /** Makes an operator's request, which must be accepted. */
  async order(method, path, body) {
    const { status, text } = await this.cluster.http.request(method, path, { body });
    if (status !== 201 && status !== 202) throw new Error(`${method} ${path} answered ${status}: ${text}`);
  }

  async addNode(node) {
    await this.cluster.start(node, { connected: false });
    await this.order("PUT", `/_cluster/nodes/${node}`, { address: `127.0.0.1:${this.cluster.portOf(node)}` });
  }

  /** Resolves once the coordinator has died and listens again. */
  restartCoordinator() {
    const outage = { from: performance.now(), to: Number.POSITIVE_INFINITY };
    this.outages.push(outage);
    const restart = (async () => {
      await this.cluster.kill(COORDINATOR);
      this.ledger.kills.push({ from: outage.from, to: performance.now() });
      await this.#startCoordinator();
      outage.to = performance.now();
    })();
    // If the start fails, the caller hears of it, and the clients go on to record their failures.
    this.listening = restart.catch(() => {});
    return restart;
  }

  /** The only failure that is excused is to get no answer from a coordinator that was killed. */
  isExcused({ status, sentAt, answeredAt }) {
    return status === "nothing" && this.outages.some(({ from, to }) => sentAt <= to && answeredAt >= from);
  }

  async request(method, path, options) {
    await this.listening;
    const sentAt = performance.now();
    const answer = await super.request(method, path, options);
    const wasCutOff = !answer && this.isExcused({ status: "nothing", sentAt, answeredAt: performance.now() });
    if (!wasCutOff || method !== "PUT") return answer;
    const settled = await this.#settle(path, options);
    return settled && { ...settled, sentAt };
  }

  /** A write with no answer may have been stored, and the ledger has to know. If it was, sending it again gets 409. */
  async #settle(path, { body, statuses }) {
    const again = await this.request("PUT", path, { body, statuses: [...statuses, 409] });
    if (again?.status !== 409) return again;
    const found = await this.request("POST", "/_all_docs", { statuses: [200], body: { keys: [body._id] } });
    const rev = found?.body.rows[0].value?.rev;
    const isNext = Number.parseInt(rev, 10) === Number.parseInt(body._rev ?? "0", 10) + 1;
    this.expect(isNext, `${DB}${path} got 409 on top of ${body._rev}, but is at ${rev}`);
    return isNext ? { ...found, status: 201, body: { ok: true, id: body._id, rev } } : undefined;
  }

  #startCoordinator() {
    return this.cluster.start(COORDINATOR, { connected: false, given: FIRST_NODES, ports: { node1: this.proxy.port } });
  }
}
