// All that the page shows of one database.
import { pathOf, reasonOf, request } from "./api.js";
import { byId, html, prependBounded, setText } from "./dom.js";
import { describeMove, describeToken, movesBetween, summaryOf } from "./facts.js";
import { followFeed } from "./feed.js";
import { drawGrid } from "./grid.js";

const MOVES_MAX = 50;

export class DatabaseView {
  #closing = new AbortController();
  #ranges = {};
  #members = [];
  #formerOwners = new Map();
  #token;

  constructor(name) {
    this.name = name;
    for (const id of ["moves", "verdict", "summary"]) byId(id).replaceChildren();
    byId("token").value = "";
    drawGrid({ ranges: {}, members: [] });
    void followFeed(name, this.#closing.signal, (token) => this.place(token));
  }

  close() {
    this.#closing.abort();
  }

  async refresh(members) {
    const { ranges } = await request(pathOf(this.name, "_ranges"), { signal: this.#closing.signal });
    for (const move of movesBetween(this.#ranges, ranges)) {
      for (const name of move.names) this.#formerOwners.set(name, move.from);
      const time = html("time", {}, new Date().toLocaleTimeString("en-GB"));
      prependBounded(byId("moves"), html("li", {}, time, " ", describeMove(move)), MOVES_MAX);
    }
    this.#ranges = ranges;
    this.#members = members;
    this.#draw();
  }

  /** Puts a token on the picture. Empty text takes it off. */
  async place(text) {
    byId("token").value = text;
    let token;
    let verdict = "";
    try {
      if (text) token = await request(pathOf(this.name, "_seq", text), { signal: this.#closing.signal });
    } catch (error) {
      verdict = `✕ ${reasonOf(error)}`;
    }
    if (this.#closing.signal.aborted || byId("token").value !== text) return;
    // A browser resolves `..` in a path, and so asks for something else.
    if (token && !token.ranges) [token, verdict] = [undefined, "✕ That is no token."];
    this.#token = token;
    setText(byId("verdict"), verdict);
    this.#draw();
  }

  #draw() {
    const { tone, text } = summaryOf(this.#ranges);
    byId("summary").className = `banner ${tone}`;
    setText(byId("summary"), text);
    drawGrid({ ranges: this.#ranges, members: this.#members, formerOwners: this.#formerOwners, token: this.#token });
    if (this.#token) setText(byId("verdict"), describeToken(this.#token, this.#ranges));
  }
}
