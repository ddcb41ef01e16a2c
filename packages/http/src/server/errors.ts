/** Turns errors into HTTP responses. No other module maps an error code to a status. */
import { type ServerResponse, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { ApiError, type ErrorCode, InvalidToken, LIMITS, type Logger } from "@shardfeed/core";
import { Throttled } from "../auth/throttle.js";
import { Options } from "./options.js";
import { EVENT_STREAM_HEADERS, JSON_TYPE, sendJson } from "./reply.js";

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
  rolled_back: 409,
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

const EVENT_RETRY_MS = 1000;

export function sendError(res: ServerResponse, error: unknown, log: Logger): void {
  const { code, message } = toApiError(error, log);
  const body = { error: code, reason: message };
  if (res.headersSent) {
    // The status has been sent, so only a broken connection can tell the client that the answer is incomplete.
    if (!res.destroyed) log.warn(body, "cut a response short");
    res.destroy();
  } else if (isRetryableEventSource(res, code)) {
    res.writeHead(200, EVENT_STREAM_HEADERS).end(`retry: ${EVENT_RETRY_MS}\n: ${JSON.stringify(body)}\n\n`);
  } else sendJson(res, STATUS[code], body, errorHeaders(error, code, res));
}

/** An EventSource never reconnects after a status other than 200, so a temporary error is sent as an empty stream. */
function isRetryableEventSource({ req }: ServerResponse, code: ErrorCode): boolean {
  const isTemporary =
    code === "service_unavailable" || (code === "too_many_requests" && req.headers.accept === "text/event-stream");
  return isTemporary && req.method === "GET" && Options.ofUrl(req.url ?? "").text("feed") === "eventsource";
}

function errorHeaders(error: unknown, code: ErrorCode, { req }: ServerResponse): Record<string, string> | undefined {
  if (error instanceof Throttled) return { "Retry-After": String(error.retryAfterSeconds) };
  if (error instanceof InvalidToken) return { "WWW-Authenticate": 'Bearer realm="shardfeed", error="invalid_token"' };
  // A script's request gets no Basic challenge, which would open the browser's password dialog over the page.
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

type ParserError = readonly [status: number, error: string, reason: string];

const MALFORMED: ParserError = [400, "bad_request", "The request is not valid HTTP."];
const PARSER_ERRORS: Readonly<Record<string, ParserError>> = {
  HPE_HEADER_OVERFLOW: [431, "too_large", `The URL and the headers may have at most ${LIMITS.headerBytesMax} bytes.`],
  HPE_INVALID_URL: [400, "bad_request", "The URL holds a character that must be percent-encoded."],
  ERR_HTTP_REQUEST_TIMEOUT: [
    408,
    "request_timeout",
    `Headers must arrive within ${LIMITS.headersMsMax / 1000} s, and a whole request within ${LIMITS.requestMsMax / 1000} s.`,
  ],
};

/** Answers a request that Node's parser refused. It has no `ServerResponse`, so this writes to the socket. */
export function sendParserError(error: NodeJS.ErrnoException, socket: Duplex): void {
  const [status, code, reason] = PARSER_ERRORS[error.code ?? ""] ?? MALFORMED;
  const body = `${JSON.stringify({ error: code, reason })}\n`;
  const headers = `Content-Type: ${JSON_TYPE}\r\nContent-Length: ${body.length}\r\nConnection: close`;
  socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${headers}\r\n\r\n${body}`);
}
