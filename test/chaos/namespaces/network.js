// A closed network, with a namespace for each process. A bridge in one more namespace, the hub, joins them.
import { execFileSync } from "node:child_process";

export const HUB = "hub";
export const NODES = ["node1", "node2", "node3", "node4", "node5", "node6"];
export const COORDINATOR = "coordinator";
const HOSTS = [HUB, COORDINATOR, ...NODES];

const ip = (args, input) => execFileSync("ip", args, { input, stdio: "pipe" });

export const addressOf = (host) => `10.77.0.${HOSTS.indexOf(host) + 1}`;

export class Network {
  #made = [];

  /** `prefix` begins the name of each namespace. */
  constructor(prefix) {
    this.prefix = prefix;
  }

  namespaceOf(host) {
    return `${this.prefix}-${host}`;
  }

  /** The arguments of `ip` that run a command on a host. */
  on(host, ...command) {
    return ["netns", "exec", this.namespaceOf(host), ...command];
  }

  create() {
    const configure = (host, ...lines) => ip(["-n", this.namespaceOf(host), "-batch", "-"], `${lines.join("\n")}\n`);
    for (const host of HOSTS) {
      ip(["netns", "add", this.namespaceOf(host)]);
      this.#made.push(host);
      if (host === HUB) configure(HUB, "link add name eth0 type bridge");
      else {
        const pair = `link add name ${host} type veth peer name eth0 netns ${this.namespaceOf(host)}`;
        configure(HUB, pair, `link set dev ${host} master eth0 up`);
      }
      configure(host, `address add ${addressOf(host)}/24 dev eth0`, "link set dev eth0 up", "link set dev lo up");
    }
  }

  /** Drops every packet between a host and the others, and tells neither side. */
  cut(host, others) {
    const set = `{ ${others.map(addressOf).join(", ")} }`;
    const rules = `table ip cut {
      chain input { type filter hook input priority 0; ip saddr ${set} drop; }
      chain output { type filter hook output priority 0; ip daddr ${set} drop; }
    }\n`;
    ip(this.on(host, "nft", "-f", "-"), rules);
  }

  heal(host) {
    ip(this.on(host, "nft", "delete", "table", "ip", "cut"));
  }

  /** Deleting a namespace also deletes its links. */
  remove() {
    for (const host of this.#made.splice(0)) ip(["netns", "delete", this.namespaceOf(host)]);
  }
}
