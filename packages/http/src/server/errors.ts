/** Errors become HTTP here, and nowhere else. */
import { type ServerResponse, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { ApiError, type ErrorCode, LIMITS, type Logger } from "@shardfeed/core";
import { Throttled } from "../auth/throttle.js";
import { asksForEvents, sendEventRetry } from "../changes/event-retry.js";
import { JSON_TYPE, sendJson } from "./reply.js";

const STATUS: Record<ErrorCode, number> = {
  bad_request: 400,
  query_parse_error: 400,
  illegal_database_name: 400,
  illegal_docid: 400,
  doc_validation: 400,
  compilation_error: 400,
  script_error: 400,
  unauthorized: 401,
  forbidden: 403,
  not_found: 404,
  method_not_allowed: 405,
  request_timeout: 408,
  conflict: 409,
  since_trimmed: 410,
  file_exists: 412,
  missing_stub: 412,
  too_large: 413,
  document_too_large: 413,
  bad_content_type: 415,
  too_many_requests: 429,
  internal_server_error: 500,
  not_implemented: 501,
  service_unavailable: 503,
};

const HEADERS: Partial<Record<ErrorCode, Record<string, string>>> = {
  unauthorized: { "WWW-Authenticate": 'Basic realm="shardfeed", charset="UTF-8"' },
  request_timeout: { Connection: "close" },
  too_many_requests: { "Retry-After": "1" },
  service_unavailable: { "Retry-After": "1" },
};

export function sendFailure(res: ServerResponse, error: unknown, log: Logger): void {
  const { code, message } = toApiError(error, log);
  if (!res.headersSent) {
    const passing =
      code === "service_unavailable" ||
      (code === "too_many_requests" && res.req.headers.accept === "text/event-stream");
    if (passing && asksForEvents(res.req)) sendEventRetry(res, { error: code, reason: message });
    else sendJson(res, STATUS[code], { error: code, reason: message }, headersOf(error, code, res));
    return;
  }
  // The status is out. Only a broken connection tells the client that it has not had the whole answer.
  if (!res.destroyed) log.warn({ error: code, reason: message }, "cut a response short");
  res.destroy();
}

function headersOf(error: unknown, code: ErrorCode, { req }: ServerResponse): Record<string, string> | undefined {
  if (error instanceof Throttled) return { "Retry-After": String(error.retryAfterSeconds) };
  // A challenge would open the browser's password dialog over a page that has its own.
  const fromScript = req.headers["sec-fetch-dest"] === "empty";
  return code === "unauthorized" && fromScript ? undefined : HEADERS[code];
}

function toApiError(error: unknown, log: Logger): ApiError {
  if (error instanceof ApiError) return error;
  if (error instanceof URIError) {
    return new ApiError("bad_request", "The URL has a percent escape that is malformed or does not spell UTF-8.");
  }
  log.error({ err: error }, "a request failed unexpectedly");
  return new ApiError("internal_server_error", "The request failed unexpectedly. The server's log has the cause.");
}

type Answer = readonly [status: number, error: string, reason: string];

const MALFORMED: Answer = [400, "bad_request", "The request is not valid HTTP."];
const PARSER_REFUSALS: Readonly<Record<string, Answer>> = {
  HPE_HEADER_OVERFLOW: [431, "too_large", `The URL and the headers may have at most ${LIMITS.headerBytesMax} bytes.`],
  HPE_INVALID_URL: [400, "bad_request", "The URL holds a character that must be percent-encoded."],
  ERR_HTTP_REQUEST_TIMEOUT: [
    408,
    "request_timeout",
    `Headers must arrive within ${LIMITS.headersMsMax / 1000} s, and a whole request within ${LIMITS.requestMsMax / 1000} s.`,
  ],
};

/** The whole response to a request that Node's parser refused, which therefore has no `ServerResponse`. */
export function refuseUnparsed(error: NodeJS.ErrnoException, socket: Duplex): void {
  const [status, code, reason] = PARSER_REFUSALS[error.code ?? ""] ?? MALFORMED;
  const body = `${JSON.stringify({ error: code, reason })}\n`;
  const headers = `Content-Type: ${JSON_TYPE}\r\nContent-Length: ${body.length}\r\nConnection: close`;
  socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${headers}\r\n\r\n${body}`);
}
