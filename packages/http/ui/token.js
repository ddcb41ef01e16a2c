// Follows one placed token: where it stands in each range, and what a feed from it would answer.
import { request, urlPath } from "./api.js";
import { poll } from "./poll.js";
import { describeToken } from "./verdict.js";

export class PlacedToken {
  #closing = new AbortController();
  /** The answer of `_seq`, once there is one. */
  decoded;
  #preview;
  #previewedRanges;
  #problem = "";
  /** Set once the token has been refused, or found to roll back. Asking again would count as another rollback. */
  #finalVerdict;

  /** `currentRanges` returns the latest answer of `_ranges`. `onChange` is called when there may be more to show. */
  constructor(db, text, currentRanges, onChange) {
    const report = (problem, error) => {
      this.#problem = problem;
      if (error?.status === 410) this.#finalVerdict = "✕ The database was trimmed past it. A feed from it gets 410.";
      else if ([400, 404, 414, 431].includes(error?.status)) this.#finalVerdict = `✕ ${problem}`;
      if (this.#finalVerdict) this.close();
      onChange();
    };
    void poll(this.#closing.signal, () => this.#read(db, text, currentRanges()), report);
  }

  close() {
    this.#closing.abort();
  }

  verdict(ranges) {
    if (this.#finalVerdict) return this.#finalVerdict;
    if (this.#problem) return `◆ How far it is behind is unknown. ${this.#problem}`;
    return this.#preview ? describeToken(this.decoded, this.#preview, ranges) : "◆ Checking…";
  }

  async #read(db, text, current) {
    const { signal } = this.#closing;
    // The browser would resolve these in the path, and fetch another route.
    if (text === "." || text === "..") {
      this.#finalVerdict = "✕ That is no token.";
      return;
    }
    // After a split, the same token has a place in each of the children.
    if (!this.decoded || this.decoded.ranges.length < Object.keys(current).length)
      this.decoded = await request(urlPath(db, "_seq", text), { signal });
    const ranges = JSON.stringify(current);
    if (ranges === this.#previewedRanges) return;
    // Seqs alone cannot tell whether a trim or a loss concerns this reader, so the feed itself is asked.
    const query = new URLSearchParams({ since: text, limit: 0 });
    this.#preview = await request(`${urlPath(db, "_changes")}?${query}`, { signal });
    this.#previewedRanges = ranges;
    if (this.#preview.rollback) this.#finalVerdict = "✕ It names writes that were lost. A feed from it rolls back.";
  }
}
