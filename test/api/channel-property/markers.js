// The markers that stand for secret content, and how to find them in an answer in any of their spellings.
import { createHash } from "node:crypto";

const MARKER = /mk[0-9a-f]{14}/g;
const BASE64 = /[A-Za-z0-9+/]{22,}/g;
const DIGEST = /[A-Za-z0-9+/]{22}==|[0-9a-f]{64}/g;
export const MARKER_LENGTH = 16;

/** The marker is repeated, so that any range of twice its length holds it whole. */
export const contentOf = (marker) => marker.repeat(6);
export const typeOf = (marker) => `text/x-${marker}`;
const md5Of = (marker) => createHash("md5").update(contentOf(marker)).digest("base64");
export const digestOf = (marker) => `md5-${md5Of(marker)}`;

export class Markers {
  #byDigest = new Map();

  constructor(random) {
    this.random = random;
  }

  create() {
    const marker = `mk${this.random.hex(7)}`;
    this.#byDigest.set(md5Of(marker), marker);
    this.#byDigest.set(createHash("sha256").update(contentOf(marker)).digest("hex"), marker);
    return marker;
  }

  /** Every marker that the text holds plainly, as base64 at any alignment, or as the digest of an attachment. */
  findIn(text) {
    const decoded = (text.match(BASE64) ?? []).flatMap((run) =>
      [0, 1, 2, 3].map((skipped) => Buffer.from(run.slice(skipped), "base64").toString("latin1")),
    );
    const digested = (text.match(DIGEST) ?? []).flatMap((digest) => this.#byDigest.get(digest) ?? []);
    return new Set([...([text, ...decoded].join(" ").match(MARKER) ?? []), ...digested]);
  }
}
