// Puts the answers of `_ranges` and `_seq` into words. Nothing here touches the DOM.

const NAMES_MAX = 4;

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

function formatNames(names) {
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

export function summarize(ranges) {
  const all = Object.values(ranges);
  const copies = all.flatMap((range) => Object.entries(range.copies));
  const down = [...new Set(copies.filter(([, copy]) => !copy.live).map(([node]) => node))].sort();
  const behind = copies.filter(([, copy]) => copy.live && !copy.current).length;
  const ownerless = all.filter((range) => range.owner === null).length;
  const outage = down.length > 0 ? `${formatNames(down)} ${down.length === 1 ? "is" : "are"} down. ` : "";
  if (ownerless > 0) return { tone: "bad", text: `✕ ${outage}No copy can serve ${count(ownerless, "range")}.` };
  if (outage) return { tone: "warn", text: `▲ ${outage}Every range still has an owner.` };
  const stalled = [...new Set(copies.filter(([, copy]) => copy.stalled).map(([node]) => node))].sort();
  if (stalled.length > 0)
    return { tone: "warn", text: `▲ Stalled disk: ${formatNames(stalled)}. Other copies stand in.` };
  if (behind > 0) return { tone: "warn", text: `↻ Copies that are catching up: ${behind} of ${copies.length}.` };
  return { tone: "good", text: `✓ ${count(all.length, "range")}, and every copy is live and current.` };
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

/** Describes how a decoded token compares with the current state of the ranges. */
export function describeToken(token, ranges) {
  const places = token.ranges.filter(({ range }) => ranges[range]);
  const ownerless = places.filter(({ range }) => ranges[range].owner === null).length;
  if (ownerless > 0) return `◆ How far it is behind is unknown while no copy can serve ${count(ownerless, "range")}.`;
  const gaps = places.map(({ range, seq }) => ranges[range].durable - seq).filter((gap) => gap > 0);
  const behind = gaps.reduce((sum, gap) => sum + gap, 0);
  const substituted = places.filter(({ range, node }) => node !== null && !ranges[range].copies[node]?.live);
  const unknown = places.filter(({ range, positions }) =>
    positions.some(({ branch }) => !ranges[range].failover_log.some(({ uuid }) => uuid === branch)),
  );
  return [
    behind > 0 ? `◆ It is ${count(behind, "write")} behind, in ${count(gaps.length, "range")}.` : "◆ It is caught up.",
    substituted.length > 0 &&
      `Another copy stands in for ${formatNames([...new Set(substituted.map(({ node }) => node))])} in ${count(substituted.length, "range")}.`,
    unknown.length > 0 && `In ${count(unknown.length, "range")} it names a branch that no live copy has.`,
    !token.consistent && "It is from the middle of a snapshot.",
  ]
    .filter(Boolean)
    .join(" ");
}
