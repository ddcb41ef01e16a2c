/** `consume --post`: posts each batch to an endpoint. No message repeats the URL's path, which may be a secret. */
import { createHmac } from "node:crypto";
import { type Batch, SinkUnavailableError } from "@shardfeed/client";
import { messageOf, OperatorError } from "@shardfeed/core";
import { Client, HttpError, hasStatus } from "../client/client.js";
import { credentialsIn } from "../client/options.js";
import { parseJson } from "../client/parse-json.js";
import { readConfidential } from "../server/secrets.js";
import { rowTexts, type Source } from "./delivery.js";

/** Only these statuses judge the content. Any other would be the same for every batch, and so must park nothing. */
const BATCH_AT_FAULT = [400, 413, 422];

export class PostSink {
  readonly #client: Client;
  readonly #path: string;
  readonly #secret = readConfidential("SHARDFEED_POST_SECRET");

  constructor(
    target: string,
    private readonly source: Source,
    private readonly timeoutMs: number,
  ) {
    const url = URL.canParse(target) ? new URL(target) : undefined;
    if (!url || !/^https?:$/.test(url.protocol)) throw new OperatorError("--post must be an http or https URL.");
    if (this.#secret === "") throw new OperatorError("SHARDFEED_POST_SECRET is empty.");
    this.#client = new Client({ url: url.origin, auth: credentialsIn(url), ca: undefined });
    this.#path = url.pathname + url.search;
  }

  async post(batch: Batch): Promise<void> {
    const { range, fence, attempt } = batch;
    const envelope = JSON.stringify({ ...this.source, range, fence, attempt }).slice(0, -1);
    const answer = await this.#send(`${envelope},"results":[${rowTexts(batch).join(",")}]}`, batch.signal);
    const { failed } = (parseJson(answer) ?? {}) as { failed?: unknown };
    for (const row of Array.isArray(failed) ? failed : []) {
      batch.park(String(row?.id), String(row?.reason ?? "The endpoint gave no reason."));
    }
  }

  async #send(body: string, leaseLost: AbortSignal): Promise<string> {
    const timeout = AbortSignal.timeout(this.timeoutMs);
    const parts = { body, headers: this.#sign(body), silenceMs: 0, signal: AbortSignal.any([leaseLost, timeout]) };
    try {
      return await this.#client.read(await this.#client.open("POST", this.#path, parts));
    } catch (error) {
      if (timeout.aborted) throw new SinkUnavailableError(`The endpoint took over ${this.timeoutMs / 1000} s.`);
      if (!(error instanceof HttpError)) throw new SinkUnavailableError(messageOf(error));
      const { code, status, retryAfterMs } = error;
      const message = code ? `The endpoint answered ${status}: ${error.message}` : error.message;
      throw hasStatus(error, ...BATCH_AT_FAULT)
        ? new Error(message)
        : new SinkUnavailableError(message, { retryAfterMs });
    }
  }

  /** The signature covers the time, so that the endpoint can refuse a recorded post that is sent again later. */
  #sign(body: string): Record<string, string> {
    if (this.#secret === undefined) return {};
    const timestamp = String(Math.floor(Date.now() / 1000));
    const digest = createHmac("sha256", this.#secret).update(`${timestamp}.`).update(body).digest("hex");
    return { "x-shardfeed-timestamp": timestamp, "x-shardfeed-signature": `sha256=${digest}` };
  }
}
