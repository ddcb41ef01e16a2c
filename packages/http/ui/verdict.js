// Says how far a token is behind. It says "caught up" only where that is certain. Nothing here touches the DOM.
import { count, formatNames, hasMajority, watermarksOf } from "./describe.js";

/** The seq at which a range's feed ends. Without a majority, a feed also has the writes that are not durable. */
function headOf(range) {
  return hasMajority(range) ? range.durable : watermarksOf(range).high - 1;
}

function isOnLiveCopies({ seq, positions }, range) {
  const isKnown = ({ branch }) => range.failover_log.some(({ uuid }) => uuid === branch);
  return (
    positions.every(isKnown) &&
    (seq < watermarksOf(range).high || Object.values(range.copies).every((copy) => copy.live))
  );
}

/** Whether a place lacks part of a branch that several ranges have, which they can only have from a common parent. */
function lacksInherited({ seq, state }, places) {
  const others = places.flatMap((other) => (other.state === state ? [] : other.state.failover_log));
  const own = state.failover_log.filter(({ uuid }) => !others.some((branch) => branch.uuid === uuid));
  return own.length < state.failover_log.length && seq < Math.min(headOf(state), ...own.map((branch) => branch.seq));
}

function describeLag(places, pending, isCertain) {
  const gaps = places.map(({ state, seq }) => headOf(state) - seq).filter((gap) => gap > 0);
  const behind = gaps.reduce((sum, gap) => sum + gap, 0);
  const bound = isCertain ? "" : "at least ";
  // Siblings share their parent's seqs, so adding up their gaps would count each earlier write once for every child.
  const areGapsExact = !places.some((place) => lacksInherited(place, places));
  if (behind > 0 && areGapsExact)
    return `It is ${bound}${count(behind, "write")} behind, in ${count(gaps.length, "range")}.`;
  // Two branches can use the same seqs, so a token at the highest seq may still have rows to read.
  if (pending > 0) return `It has ${bound}${count(pending, "row")} to read.`;
  return isCertain ? "It is caught up." : "How far it is behind is unknown.";
}

/** `token` is the answer of `_seq`, `preview` that of a feed from the token with no rows, `ranges` that of `_ranges`. */
export function describeToken(token, preview, ranges) {
  const places = token.ranges.flatMap((place) =>
    ranges[place.range] ? [{ ...place, state: ranges[place.range] }] : [],
  );
  const ownerless = places.filter(({ state }) => state.owner === null).length;
  if (ownerless > 0) return `◆ How far it is behind is unknown while no copy can serve ${count(ownerless, "range")}.`;
  const minorities = places.filter(({ state }) => !hasMajority(state)).length;
  const unheld = places.filter((place) => !isOnLiveCopies(place, place.state)).length;
  const substituted = places.filter(({ state, node }) => node !== null && !state.copies[node]?.live);
  const absent = formatNames([...new Set(substituted.map(({ node }) => node))]);
  return [
    `◆ ${describeLag(places, preview.pending, minorities + unheld === 0 && places.length === token.ranges.length)}`,
    minorities > 0 && `The majority is lost in ${count(minorities, "range")}, and the other copies may hold more.`,
    substituted.length > 0 && `Another copy stands in for ${absent} in ${count(substituted.length, "range")}.`,
    unheld > 0 && `In ${count(unheld, "range")} it names writes that no live copy has.`,
    !token.consistent && "It is from the middle of a snapshot.",
  ]
    .filter(Boolean)
    .join(" ");
}
