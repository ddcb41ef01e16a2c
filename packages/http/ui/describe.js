// Puts the answers of `_ranges` and `_reshard` into words. Nothing here touches the DOM.

const NAMES_MAX = 4;

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function formatNames(names) {
  const more = names.length - NAMES_MAX;
  return names.slice(0, NAMES_MAX).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

/** A range's low and high watermarks over its copies. */
export function watermarksOf({ copies }) {
  const highest = (watermark) => Math.max(1, ...Object.values(copies).map((copy) => copy[watermark] ?? 1));
  return { low: highest("low"), high: highest("high") };
}

/** A copy's state, as a CSS class and as a label, and how far it lags behind the most advanced copy. */
export function healthOf(range, node) {
  const copy = range.copies[node];
  const behind = copy.high === null ? undefined : watermarksOf(range).high - copy.high;
  const lag = behind === undefined ? "lag unknown" : `lag ${number(behind)}`;
  if (!copy.live) return { state: "down", label: "✕ down", lag };
  if (copy.stalled) return { state: "behind", label: "▲ disk stalled", lag };
  if (copy.moving) return { state: "behind", label: `→ ${copy.moving}`, lag };
  if (range.owner === node) return { state: "owner", label: copy.current ? "★ owner" : "★ owner, catching up", lag };
  return copy.current ? { state: "copy", label: "✓ copy", lag } : { state: "behind", label: "↻ catching up", lag };
}

/** Whether enough of the range's voters can store a write to make it durable. */
export function hasMajority({ placement, copies }) {
  return placement.filter((node) => copies[node].live && !copies[node].stalled).length > placement.length / 2;
}

/** The node that the range's owner stands in for, if any. The first of the placement owns a range when it can. */
export function replacedNode({ owner, placement: [first] }) {
  return owner !== null && owner !== first ? first : undefined;
}

/** A sentence for each pair of a stand-in and the node that it replaces. */
export function describeStandIns(ranges) {
  const replaced = Object.keys(ranges).filter((name) => replacedNode(ranges[name]));
  const pairOf = (name) => `${ranges[name].owner} stands in for ${replacedNode(ranges[name])}`;
  return [...new Set(replaced.map(pairOf))].map(
    (pair) => `${pair} in ${formatNames(replaced.filter((name) => pairOf(name) === pair))}.`,
  );
}

export function summarize(ranges) {
  const all = Object.values(ranges);
  const copies = all.flatMap((range) => Object.entries(range.copies));
  const nodesWith = (test) => [...new Set(copies.filter(([, copy]) => test(copy)).map(([node]) => node))].sort();
  const down = nodesWith((copy) => !copy.live);
  const stalled = nodesWith((copy) => copy.stalled);
  const behind = copies.filter(([, copy]) => copy.live && !copy.current).length;
  const ownerless = all.filter((range) => range.owner === null).length;
  const minorities = all.filter((range) => range.owner !== null && !hasMajority(range)).length;
  const faults = [
    down.length > 0 && `${formatNames(down)} ${down.length === 1 ? "is" : "are"} down.`,
    stalled.length > 0 && `Stalled disk: ${formatNames(stalled)}.`,
    ownerless > 0 && `No copy can serve ${count(ownerless, "range")}.`,
    minorities > 0 &&
      `The majority is lost in ${count(minorities, "range")}: new writes there are not durable, and consumers wait.`,
    behind > 0 && `Copies that are catching up: ${behind} of ${copies.length}.`,
  ].filter(Boolean);
  if (ownerless + minorities > 0) return { tone: "bad", text: `✕ ${faults.join(" ")}` };
  if (faults.length > 0)
    return { tone: "warn", text: `▲ ${faults.join(" ")} Every range has an owner and a majority.` };
  return { tone: "good", text: `✓ ${count(all.length, "range")}, and every copy is live and current.` };
}

/** The text is empty unless a reshard is under way. */
export function describeReshard({ target, phase, progress, waiting_for }) {
  if (!target) return { tone: "good", text: "" };
  const shape = `${count(target.q, "range")} with ${target.n} ${target.n === 1 ? "copy" : "copies"} each`;
  const work = `Resharding to ${shape}: ${phase}, ${Math.floor(progress * 100)}%.`;
  if (waiting_for) return { tone: "warn", text: `▲ ${work} Waiting for ${waiting_for}.` };
  return { tone: "good", text: `→ ${work}` };
}

/** The changes of owner between two polls. Ranges with the same old and new owner are grouped together. */
export function ownerChanges(before, after) {
  const changes = new Map();
  for (const [name, { owner: to, copies }] of Object.entries(after)) {
    const from = before[name]?.owner;
    if (from === undefined || from === to) continue;
    const key = JSON.stringify([from, to]);
    if (!changes.has(key)) changes.set(key, { from, to, died: copies[from]?.live === false, names: [] });
    changes.get(key).names.push(name);
  }
  return [...changes.values()];
}

export function describeOwnerChange({ from, to, died, names }) {
  const subject = `${names.length === 1 ? "Range" : "Ranges"} ${formatNames(names)}`;
  if (from === null) return `${subject} came back on ${to}.`;
  if (to === null) return `${subject} lost ${from}, and no copy can take over.`;
  return `${subject} moved from ${from}${died ? ", which is down," : ""} to ${to}.`;
}
