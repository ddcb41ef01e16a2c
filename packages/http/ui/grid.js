// Draws the grid that has a row for each range and a column for each node.
import { drawBranches } from "./branches.js";
import { hasMajority, healthOf, replacedNode } from "./describe.js";
import { byId, html, redraw } from "./dom.js";

function buildCell(range, node, place) {
  const token = place?.node === node && html("span", { class: "named", title: "The token names this node" }, "◆");
  if (!Object.hasOwn(range.copies, node)) return html("td", { class: "hint" }, "no copy ", token);
  const { state, label, lag } = healthOf(range, node);
  const replaced = range.owner === node && replacedNode(range);
  const detail = html("small", {}, lag, replaced && ` · for ${replaced}`);
  const classes = `cell ${state}${replaced && state === "owner" ? " stand-in" : ""}`;
  return html("td", {}, html("div", { class: classes }, html("b", {}, label), token, detail));
}

/** `token` is the decoded token to show, if there is one. */
export function drawGrid({ ranges, members, token }) {
  const holders = Object.values(ranges).flatMap(({ copies }) => Object.keys(copies));
  const nodes = [...new Set([...members, ...holders])];
  const { tHead, tBodies } = byId("grid");
  const [body] = tBodies;
  const titles = ["Range", ...nodes, "Failover log and watermarks"];
  redraw(tHead, titles, () => [html("tr", {}, ...titles.map((title) => html("th", { scope: "col" }, title)))]);

  const names = Object.keys(ranges);
  redraw(body, names, () => names.map(() => html("tr", {})));
  for (const [index, name] of names.entries()) {
    const range = ranges[name];
    const place = token?.ranges.find((each) => each.range === name);
    redraw(body.rows[index], [range, nodes, place], () => [
      html("th", { scope: "row" }, name, !hasMajority(range) && html("small", { class: "bad" }, "✕ no majority")),
      ...nodes.map((node) => buildCell(range, node, place)),
      range.owner === null
        ? html("td", { class: "hint" }, "unknown until a copy is back")
        : html("td", {}, drawBranches(range, place)),
    ]);
  }
}
