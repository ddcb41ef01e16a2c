// Shows one database: its summary, its grid of ranges, its changes of owner, its feed and a chosen token.
import { errorText, request, urlPath } from "./api.js";
import { describeOwnerChange, describeToken, ownerChanges, summarize } from "./describe.js";
import { byId, html, prependBounded, setText } from "./dom.js";
import { followFeed } from "./feed.js";
import { drawGrid } from "./grid.js";

const OWNER_CHANGES_MAX = 50;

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
    void followFeed(name, this.#closing.signal, (token) => this.showToken(token));
  }

  close() {
    this.#closing.abort();
  }

  async refresh(members) {
    const { ranges } = await request(urlPath(this.name, "_ranges"), { signal: this.#closing.signal });
    for (const change of ownerChanges(this.#ranges, ranges)) {
      for (const name of change.names) this.#formerOwners.set(name, change.from);
      const time = html("time", {}, new Date().toLocaleTimeString("en-GB"));
      prependBounded(byId("moves"), html("li", {}, time, " ", describeOwnerChange(change)), OWNER_CHANGES_MAX);
    }
    this.#ranges = ranges;
    this.#members = members;
    this.#draw();
  }

  /** Decodes a token and shows its position in each range. Empty text removes it. */
  async showToken(text) {
    byId("token").value = text;
    let token;
    let problem = "";
    try {
      if (text) token = await request(urlPath(this.name, "_seq", text), { signal: this.#closing.signal });
    } catch (error) {
      problem = `✕ ${errorText(error)}`;
    }
    if (this.#closing.signal.aborted || byId("token").value !== text) return;
    // If the text is `..`, the browser resolves it in the path and fetches another route, whose answer has no `ranges`.
    if (token && !token.ranges) [token, problem] = [undefined, "✕ That is no token."];
    this.#token = token;
    setText(byId("verdict"), problem);
    this.#draw();
  }

  #draw() {
    const { tone, text } = summarize(this.#ranges);
    byId("summary").className = `banner ${tone}`;
    setText(byId("summary"), text);
    drawGrid({ ranges: this.#ranges, members: this.#members, formerOwners: this.#formerOwners, token: this.#token });
    if (this.#token) setText(byId("verdict"), describeToken(this.#token, this.#ranges));
  }
}
