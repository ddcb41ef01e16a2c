// Draws one range's failover log: a lane for each branch, over an axis of seqs with the watermarks.
import { svg } from "./dom.js";
import { number, watermarksOf } from "./facts.js";

const BRANCHES_MAX = 5;
const WIDTH_MIN = 560;
const LANE_HEIGHT = 14;
const TEXT_HEIGHT = 15;
const CHARACTER_WIDTH = 6.5;

/** The newest branches, and any older one that the token is on, oldest first, each with the seqs that it spans. */
function lanesOf(log, head, positions) {
  const isShown = ({ uuid }, age) => age < BRANCHES_MAX || positions.some(({ branch }) => branch === uuid);
  const withSpan = (branch) => {
    // The log does not say where a branch ends, only how much of it later ones built on.
    const reached = log.reduce((seq, { base }) => Math.max(seq, base[branch.uuid] ?? 0), branch === log[0] ? head : 0);
    return { ...branch, first: branch.seq + 1, last: Math.max(branch.seq + 1, reached) };
  };
  return log.filter(isShown).map(withSpan).reverse();
}

/** Gives each seq of interest the room that its labels need, so a branch of one write shows beside one of millions. */
function axisOf(seqs, marks, left) {
  const ticks = [...new Set(seqs)]
    .sort((a, b) => a - b)
    .map((seq) => {
      const label = marks.flatMap(([name, at]) => (at === seq ? [name] : [])).join(", ");
      return { seq, label, room: Math.max(label.length, number(seq).length) * CHARACTER_WIDTH + 10 };
    });
  const needed = ticks.reduce((sum, { room }) => sum + room, left);
  const gap = Math.max(0, WIDTH_MIN - needed) / Math.max(1, ticks.length - 1);
  let edge = left;
  for (const tick of ticks) {
    tick.x = edge + tick.room / 2;
    edge += tick.room + gap;
  }
  return { ticks, width: Math.max(WIDTH_MIN, needed), x: (seq) => ticks.find((tick) => tick.seq === seq).x };
}

/** The positions that a branch grew from, less those that another of them implies. */
function forksOf({ base }, lanes) {
  const parents = lanes.filter(({ uuid }) => base[uuid] > 0);
  return parents
    .filter(({ uuid }) => !parents.some((other) => other.base[uuid] >= base[uuid]))
    .map((parent) => ({ parent, seq: base[parent.uuid] }));
}

/** `place` is a token's place in this range, if one is shown. */
export function drawBranches(range, place) {
  const { low, high } = watermarksOf(range);
  const positions = place?.positions ?? [];
  const lanes = lanesOf(range.failover_log, high - 1, positions);
  const forks = lanes.flatMap((lane) => forksOf(lane, lanes).map((fork) => ({ ...fork, lane })));
  const marks = Object.entries({ low, stable: range.stable, durable: range.durable, high });
  if (place) marks.push(["token", place.seq]);
  const seqs = [
    ...marks.map(([, seq]) => seq),
    ...lanes.flatMap(({ first, last }) => [first, last]),
    ...[...forks, ...positions].map(({ seq }) => seq),
  ];
  const hidden = range.failover_log.length - lanes.length;
  const note = hidden > 0 ? `+${hidden} older` : lanes.length === 0 && "no branch";
  const left = Math.max(10, ...lanes.map(({ node }) => node.length)) * CHARACTER_WIDTH;
  const { ticks, width, x } = axisOf(seqs, marks, left);
  const y = (lane) => TEXT_HEIGHT + (Math.max(0, lanes.indexOf(lane)) + 0.5) * LANE_HEIGHT;
  const bottom = TEXT_HEIGHT + Math.max(1, lanes.length) * LANE_HEIGHT;

  const drawTick = ({ seq, label, x: at }) => [
    label && svg("path", { class: "watermark", d: `M${at} ${TEXT_HEIGHT - 2}V${bottom + 2}` }),
    label && svg("text", { class: "tick", x: at, y: TEXT_HEIGHT - 5 }, label),
    svg("text", { class: "tick", x: at, y: bottom + TEXT_HEIGHT - 2 }, number(seq)),
  ];
  const drawFork = ({ parent, seq, lane }) => {
    const middle = (x(seq) + x(lane.first)) / 2;
    const curve = `C${middle} ${y(parent)} ${middle} ${y(lane)} ${x(lane.first)} ${y(lane)}`;
    return svg("path", { class: "fork", d: `M${x(seq)} ${y(parent)}${curve}` });
  };
  const drawLane = (lane) =>
    svg(
      "g",
      { class: lane === lanes.at(-1) ? "branch newest" : "branch" },
      svg("title", {}, `Branch ${lane.uuid}, opened by ${lane.node} after seq ${lane.seq}`),
      svg("text", { x: 0, y: y(lane) + 4 }, lane.node),
      svg("path", { d: `M${x(lane.first)} ${y(lane)}H${x(lane.last)}` }),
      svg("circle", { cx: x(lane.first), cy: y(lane), r: 4 }),
    );
  const drawPosition = ({ branch, seq }) => {
    const lane = lanes.find(({ uuid }) => uuid === branch);
    return svg("path", { class: lane ? "token" : "token adrift", d: `M${x(seq)} ${y(lane) - 7}l7 7-7 7-7-7z` });
  };

  const spoken = [
    ...lanes.map(({ node, first }) => `branch of ${node} from ${first}`),
    ...marks.map(([name, seq]) => `${name} ${seq}`),
  ];
  return svg(
    "svg",
    { width, height: bottom + TEXT_HEIGHT, role: "img", "aria-label": spoken.join(", ") },
    note && svg("text", { x: 0, y: TEXT_HEIGHT - 5 }, note),
    ticks.flatMap(drawTick),
    forks.map(drawFork),
    lanes.map(drawLane),
    (place && positions.length === 0 ? [place] : positions).map(drawPosition),
  );
}
