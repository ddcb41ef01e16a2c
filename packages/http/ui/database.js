// Shows one database: its summary, its reshard, its grid of ranges, its stand-ins, its consumers, its feed and a chosen token.
import { ConsumersView } from "./consumers.js";
import { describeOwnerChange, describeReshard, describeStandIns, ownerChanges, summarize } from "./describe.js";
import { byId, html, prependBounded, redraw, setText } from "./dom.js";
import { followFeed } from "./feed.js";
import { drawGrid } from "./grid.js";
import { PlacedToken } from "./token.js";

const OWNER_CHANGES_MAX = 50;

const timeOfDay = () => new Date().toLocaleTimeString("en-GB");

export class DatabaseView {
  #closing = new AbortController();
  #ranges = {};
  #members = [];
  #reshard = {};
  #updatedAt;
  #isStale = false;
  #token;
  #consumers;

  constructor(name, uuid) {
    this.name = name;
    this.uuid = uuid;
    byId("moves").replaceChildren();
    byId("token").value = "";
    this.#consumers = new ConsumersView(name, this.#closing.signal);
    void followFeed(name, this.#closing.signal, (token) => {
      this.placeToken(token);
      byId("verdict").focus();
    });
  }

  close() {
    this.#closing.abort();
    this.#token?.close();
  }

  update(ranges, members, reshard) {
    this.#updatedAt = timeOfDay();
    const [before, after] = [this.#ranges, ranges].map((each) => Object.keys(each).length);
    const events = ownerChanges(this.#ranges, ranges).map(describeOwnerChange);
    if (before > 0 && after > before) events.push(`The ranges were split, from ${before} into ${after}.`);
    for (const event of events)
      prependBounded(byId("moves"), html("li", {}, html("time", {}, this.#updatedAt), " ", event), OWNER_CHANGES_MAX);
    this.#reshard = reshard;
    this.#ranges = ranges;
    this.#members = members;
    this.#isStale = false;
    this.#draw();
  }

  /** Withdraws every verdict until the next update. The last picture stays, in grey and with its time. */
  markStale() {
    this.#isStale = true;
    this.#draw();
  }

  /** Shows a token's position in each range. Empty text removes it. */
  placeToken(text) {
    byId("token").value = text;
    this.#token?.close();
    const currentRanges = () => this.#ranges;
    this.#token = text ? new PlacedToken(this.name, text, currentRanges, () => this.#draw()) : undefined;
    this.#draw();
  }

  #draw() {
    const ranges = this.#ranges;
    const { tone, text } = this.#isStale
      ? { tone: "unknown", text: `? The present state is unknown. What follows is from ${this.#updatedAt}.` }
      : summarize(ranges);
    byId("database").classList.toggle("stale", this.#isStale);
    byId("summary").className = `banner ${tone}`;
    setText(byId("summary"), text);
    const reshard = describeReshard(this.#isStale ? {} : this.#reshard);
    byId("reshard").className = `banner ${reshard.tone}`;
    setText(byId("reshard"), reshard.text);
    drawGrid({ ranges, members: this.#members, token: this.#token?.decoded });
    this.#consumers.setRanges(this.#isStale ? undefined : ranges);
    const standIns = describeStandIns(ranges);
    redraw(byId("stand-ins"), standIns, () => standIns.map((line) => html("li", {}, line)));
    const unknown = "◆ How far it is behind is unknown until the coordinator answers.";
    setText(byId("verdict"), this.#token ? (this.#isStale ? unknown : this.#token.verdict(ranges)) : "");
    byId("verdict").classList.toggle("bad", byId("verdict").textContent.startsWith("✕"));
  }
}
