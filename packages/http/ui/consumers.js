// Shows a database's consumers: the lag of each, and on request its ranges, leases and parked rows.
import { errorText, request, urlPath } from "./api.js";
import { consumerFigures, consumerState, rangeFigures, withoutGuesses } from "./consumer-state.js";
import { count, formatNames } from "./describe.js";
import { byId, html, redraw, setText } from "./dom.js";
import { poll } from "./poll.js";

const PARKED_ROWS_MAX = 100;
/** The coordinator tries for several seconds before it reports that a range cannot be read. */
const LATE_MS = 10_000;

function buildTable(className, titles, rows) {
  const head = html(
    "tr",
    {},
    titles.map((title) => html("th", { scope: "col" }, title)),
  );
  const rowOf = ([first, ...rest]) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, first),
      rest.map((text) => html("td", {}, text)),
    );
  return html("table", { class: className }, html("thead", {}, head), html("tbody", {}, rows.map(rowOf)));
}

function buildParked({ results, problem }) {
  if (problem) return [html("p", { class: "bad" }, `The parked rows are unknown. ${problem}`)];
  if (results.length === 0) return [html("p", { class: "hint" }, "No row is parked.")];
  const rows = results.slice(0, PARKED_ROWS_MAX).map(({ id, reason }) => [id, reason]);
  const more = results.length - rows.length;
  const note = more > 0 ? [html("p", { class: "hint" }, `Not shown: ${count(more, "more parked row")}.`)] : [];
  return [buildTable("parked", ["Parked id", "Reason"], rows), ...note];
}

/** One consumer. Its elements last from poll to poll, so that it keeps the focus and stays open. */
class ConsumerItem {
  #state = html("p", { class: "state" });
  #figures = html("dl", {});
  #ranges = html("div", { class: "scroll" });
  #parked = html("div", { class: "scroll" });
  #details;

  constructor(name) {
    const summary = html("summary", { "aria-label": `Leases and parked rows of ${name}` }, "Leases and parked rows");
    this.#details = html("details", {}, summary, this.#ranges, this.#parked);
    this.element = html("li", {}, html("div", {}, html("h3", {}, name), this.#state), this.#figures, this.#details);
  }

  get isOpen() {
    return this.#details.open;
  }

  /** Without `consumer`, everything is unknown. */
  draw(consumer, parked) {
    const { tone, text } = consumerState(consumer);
    this.#state.className = `state ${tone}`;
    setText(this.#state, text);
    const figures = consumerFigures(consumer);
    const figureOf = ([title, value]) => html("div", {}, html("dt", {}, title), html("dd", {}, value));
    redraw(this.#figures, figures, () => Object.entries(figures).map(figureOf));
    const rows = consumer?.ranges.map(rangeFigures) ?? [];
    const titles = ["Range", "Pending", "Lag", "Parked", "Lease"];
    redraw(this.#ranges, rows, () => (consumer ? [buildTable("leases", titles, rows)] : []));
    redraw(this.#parked, parked || null, () => (parked ? buildParked(parked) : []));
  }
}

/** It polls by itself, so that a consumer that is slow to describe does not hold up the rest of the page. */
export class ConsumersView {
  #items = new Map();
  /** The latest answer: each consumer, with its parked rows if they are shown. */
  #answers;
  #problem = "";
  #ranges;

  constructor(db, signal) {
    redraw(byId("consumers"), null, () => []);
    const report = (problem) => {
      this.#problem = problem;
      this.#draw();
    };
    void poll(signal, () => this.#read(db, signal), report, LATE_MS);
  }

  /** `ranges` is the latest answer of `_ranges`, or undefined while the coordinator does not answer. */
  setRanges(ranges) {
    this.#ranges = ranges;
    this.#draw();
  }

  async #read(db, signal) {
    const { consumers } = await request(urlPath(db, "_consumers"), { signal });
    // A list of parked rows can be long, so it is read only while it is shown.
    const readParked = (name) =>
      this.#items.get(name)?.isOpen &&
      request(urlPath(db, "_consumers", name, "_parked"), { signal }).catch((error) => ({ problem: errorText(error) }));
    const withParked = async (consumer) => ({ consumer, parked: await readParked(consumer.name) });
    this.#answers = await Promise.all(consumers.map(withParked));
    this.#items = new Map(consumers.map(({ name }) => [name, this.#items.get(name) ?? new ConsumerItem(name)]));
  }

  #draw() {
    const isKnown = this.#ranges !== undefined && this.#problem === "";
    const items = this.#items;
    redraw(byId("consumers"), [...items.keys()], () => [...items.values()].map(({ element }) => element));
    const troubled = [];
    for (const { consumer, parked } of this.#answers ?? []) {
      const shown = isKnown ? withoutGuesses(consumer, this.#ranges) : undefined;
      items.get(consumer.name).draw(shown, isKnown && parked);
      if (consumerState(shown).needsAttention) troubled.push(consumer.name);
    }
    const known = this.#answers ? (items.size > 0 ? "" : "This database has none.") : "loading";
    setText(byId("consumers-state"), isKnown ? known : `Unknown. ${this.#problem}`);
    const alert = troubled.length > 0 ? `▲ Consumers that need attention: ${formatNames(troubled)}.` : "";
    const isUnread = this.#ranges && this.#problem;
    setText(byId("consumer-alert"), isUnread ? "? The state of the consumers is unknown." : alert);
  }
}
