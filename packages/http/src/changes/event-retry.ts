/** An EventSource gives up for good on any status but 200, so a passing fault must reach it as an empty stream. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { Options } from "../server/options.js";
import { EVENTS } from "./feed-layouts.js";

const RETRY_MS = 1000;

export function asksForEvents({ method, url = "" }: IncomingMessage): boolean {
  return method === "GET" && Options.ofUrl(url).text("feed") === "eventsource";
}

export function sendEventRetry(res: ServerResponse, failure: object): void {
  res.writeHead(200, EVENTS.headers).end(`retry: ${RETRY_MS}\n: ${JSON.stringify(failure)}\n\n`);
}
