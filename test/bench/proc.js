// What Linux's /proc says about processes. Where it says nothing, a figure is NaN.
import { readdirSync, readFileSync, readlinkSync } from "node:fs";

/** USER_HZ, which is fixed whatever the kernel's own tick. */
const TICKS_PER_SECOND = 100;
const SAMPLE_MS = 50;
const LISTENING = "0A";

/** A process can end between two reads, or belong to another user. */
function attempt(read, otherwise) {
  try {
    return read();
  } catch {
    return otherwise;
  }
}

function read(path) {
  return attempt(() => readFileSync(`/proc/${path}`, "latin1"), "");
}

function statOf(pid) {
  const [, name, rest = ""] = read(`${pid}/stat`).match(/\((.*)\) (.*)/s) ?? [];
  const fields = rest.split(" ").map(Number);
  return { pid, name, parent: fields[1], group: fields[2], seconds: (fields[11] + fields[12]) / TICKS_PER_SECOND };
}

export function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

export function cpuSecondsOf(pids) {
  return pids.length === 0 ? Number.NaN : sum(pids.map((pid) => statOf(pid).seconds));
}

/** Summed over the processes, in MiB. `anonymous` is the part of `rss` that is not mapped files. */
export function memoryOf(pids) {
  const texts = pids.map((pid) => read(`${pid}/status`));
  const total = (field) => sum(texts.map((text) => Number(field.exec(text)?.[1] ?? 0))) / 1024 || Number.NaN;
  return { rss: total(/^VmRSS:\s*(\d+)/m), anonymous: total(/^RssAnon:\s*(\d+)/m) };
}

/** Resolves with the object that `work` gives, and the `peak` of `memoryOf` meanwhile. */
export async function withPeak(pids, work) {
  const peak = memoryOf(pids());
  const sample = () => {
    for (const [kind, size] of Object.entries(memoryOf(pids()))) peak[kind] = Math.max(peak[kind], size);
  };
  const timer = setInterval(sample, SAMPLE_MS);
  try {
    const result = await work();
    sample();
    return { ...result, peak };
  } finally {
    clearInterval(timer);
  }
}

function listensOn(port, pid) {
  const sockets = `${read("net/tcp")}${read("net/tcp6")}`
    .split("\n")
    .map((line) => line.trim().split(/\s+/))
    .filter(([, address, , state]) => state === LISTENING && Number.parseInt(address.split(":")[1], 16) === port)
    .map((fields) => `socket:[${fields[9]}]`);
  const files = attempt(() => readdirSync(`/proc/${pid}/fd`), []);
  return files.some((file) => sockets.includes(attempt(() => readlinkSync(`/proc/${pid}/fd/${file}`))));
}

/**
 * The Erlang VM that listens on `port`, the others of its process group, and their descendants. Nothing unless those
 * VMs are as many as the cluster's `nodes`.
 */
export function findCouchdb(port, nodes) {
  const pids = attempt(() => readdirSync("/proc"), []).map(Number);
  const all = pids.filter(Number.isInteger).map(statOf);
  const machines = all.filter(({ name }) => name === "beam.smp");
  const listener = machines.find(({ pid }) => listensOn(port, pid));
  const siblings = machines.filter(({ group }) => group === listener?.group);
  const family = ({ pid }) => [pid, ...all.filter(({ parent }) => parent === pid).flatMap(family)];
  return siblings.length === nodes ? siblings.flatMap(family) : [];
}
