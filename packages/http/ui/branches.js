// Draws one range's failover log: a line for each branch, over an axis of seqs that shows the watermarks.
import { number, watermarksOf } from "./describe.js";
import { svg } from "./dom.js";

const BRANCHES_MAX = 5;
const WIDTH_MIN = 560;
const ROW_HEIGHT = 14;
const TEXT_HEIGHT = 15;
const CHARACTER_WIDTH = 6.5;

/** The branches to draw, oldest first, with the seqs that each spans: the newest few, and any that the token is on. */
function visibleBranches(log, head, positions) {
  const isShown = ({ uuid }, age) => age < BRANCHES_MAX || positions.some(({ branch }) => branch === uuid);
  const withSpan = (branch) => {
    // The log does not say where a branch ends, only how much of it later ones built on.
    const reached = log.reduce((seq, { base }) => Math.max(seq, base[branch.uuid] ?? 0), branch === log[0] ? head : 0);
    return { ...branch, first: branch.seq + 1, last: Math.max(branch.seq + 1, reached) };
  };
  return log.filter(isShown).map(withSpan).reverse();
}

/** Spaces the axis by the width of its labels, so that a branch of one write is visible beside one of millions. */
function layOutAxis(seqs, watermarks, left) {
  const ticks = [...new Set(seqs)]
    .sort((a, b) => a - b)
    .map((seq) => {
      const label = watermarks.flatMap(([name, at]) => (at === seq ? [name] : [])).join(", ");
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

/** The positions that a branch grew from, without those that another of them implies. */
function forkPoints({ base }, branches) {
  const parents = branches.filter(({ uuid }) => base[uuid] > 0);
  return parents
    .filter(({ uuid }) => !parents.some((other) => other.base[uuid] >= base[uuid]))
    .map((parent) => ({ parent, seq: base[parent.uuid] }));
}

/** `place` is a token's place in this range, if one is shown. */
export function drawBranches(range, place) {
  const { low, high } = watermarksOf(range);
  const positions = place?.positions ?? [];
  const branches = visibleBranches(range.failover_log, high - 1, positions);
  const forks = branches.flatMap((branch) => forkPoints(branch, branches).map((fork) => ({ ...fork, branch })));
  const watermarks = Object.entries({ low, stable: range.stable, durable: range.durable, high });
  if (place) watermarks.push(["token", place.seq]);
  const seqs = [
    ...watermarks.map(([, seq]) => seq),
    ...branches.flatMap(({ first, last }) => [first, last]),
    ...[...forks, ...positions].map(({ seq }) => seq),
  ];
  const hidden = range.failover_log.length - branches.length;
  const note = hidden > 0 ? `+${hidden} older` : branches.length === 0 && "no branch";
  const left = Math.max(10, ...branches.map(({ node }) => node.length)) * CHARACTER_WIDTH;
  const { ticks, width, x } = layOutAxis(seqs, watermarks, left);
  const y = (branch) => TEXT_HEIGHT + (Math.max(0, branches.indexOf(branch)) + 0.5) * ROW_HEIGHT;
  const bottom = TEXT_HEIGHT + Math.max(1, branches.length) * ROW_HEIGHT;

  const drawTick = ({ seq, label, x: at }) => [
    label && svg("path", { class: "watermark", d: `M${at} ${TEXT_HEIGHT - 2}V${bottom + 2}` }),
    label && svg("text", { class: "tick", x: at, y: TEXT_HEIGHT - 5 }, label),
    svg("text", { class: "tick", x: at, y: bottom + TEXT_HEIGHT - 2 }, number(seq)),
  ];
  const drawFork = ({ parent, seq, branch }) => {
    const middle = (x(seq) + x(branch.first)) / 2;
    const curve = `C${middle} ${y(parent)} ${middle} ${y(branch)} ${x(branch.first)} ${y(branch)}`;
    return svg("path", { class: "fork", d: `M${x(seq)} ${y(parent)}${curve}` });
  };
  const drawBranch = (branch) =>
    svg(
      "g",
      { class: branch === branches.at(-1) ? "branch newest" : "branch" },
      svg("title", {}, `Branch ${branch.uuid}, opened by ${branch.node} after seq ${branch.seq}`),
      svg("text", { x: 0, y: y(branch) + 4 }, branch.node),
      svg("path", { d: `M${x(branch.first)} ${y(branch)}H${x(branch.last)}` }),
      svg("circle", { cx: x(branch.first), cy: y(branch), r: 4 }),
    );
  const drawPosition = (position) => {
    const branch = branches.find(({ uuid }) => uuid === position.branch);
    return svg("path", {
      class: branch ? "token" : "token unknown-branch",
      d: `M${x(position.seq)} ${y(branch) - 7}l7 7-7 7-7-7z`,
    });
  };

  const ariaLabels = [
    ...branches.map(({ node, first }) => `branch of ${node} from ${first}`),
    ...watermarks.map(([name, seq]) => `${name} ${seq}`),
  ];
  return svg(
    "svg",
    { width, height: bottom + TEXT_HEIGHT, role: "img", "aria-label": ariaLabels.join(", ") },
    note && svg("text", { x: 0, y: TEXT_HEIGHT - 5 }, note),
    ticks.flatMap(drawTick),
    forks.map(drawFork),
    branches.map(drawBranch),
    (place && positions.length === 0 ? [place] : positions).map(drawPosition),
  );
}
