/** The kinds of error: those for a client, those for an operator, and broken invariants. */

export const ERROR_CODES = [
  "bad_request",
  "query_parse_error",
  "illegal_database_name",
  "illegal_docid",
  "doc_validation",
  "compilation_error",
  "script_error",
  "unauthorized",
  "forbidden",
  "not_found",
  "method_not_allowed",
  "request_timeout",
  "conflict",
  "since_trimmed",
  "rolled_back",
  "file_exists",
  "missing_stub",
  "too_large",
  "document_too_large",
  "bad_content_type",
  "too_many_requests",
  "internal_server_error",
  "not_implemented",
  "service_unavailable",
] as const;

export type ErrorCode = (typeof ERROR_CODES)[number];

/** A failure that the client is told about. `code` is CouchDB's `error`, and the message its `reason`. */
export class ApiError extends Error {
  constructor(
    readonly code: ErrorCode,
    reason: string,
  ) {
    super(reason);
  }
}

/** Input that CouchDB could store, but that is beyond a limit here. In a replicated batch it fails only its own row. */
export class LimitError extends ApiError {}

/** A reserved member that is unknown or of the wrong type. Clients expect CouchDB's message, word for word. */
export class BadMemberError extends ApiError {
  constructor(readonly member: string) {
    super("doc_validation", `Bad special document member: ${excerpt(member)}`);
  }
}

export function badRequest(reason: string): ApiError {
  return new ApiError("bad_request", reason);
}

/** A failure that the operator can fix. Only its message is printed, without a stack trace. */
export class OperatorError extends Error {}

/** Guards an invariant. A failure is a bug, never bad input. */
export function assert(holds: unknown, invariant: string): asserts holds {
  if (!holds) throw new Error(`invariant broken: ${invariant}`);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

const EXCERPT_LENGTH_MAX = 80;

/** A client's text, cut to a length that fits in an error. */
export function excerpt(text: string): string {
  return (text.length > EXCERPT_LENGTH_MAX ? `${text.slice(0, EXCERPT_LENGTH_MAX)}…` : text).toWellFormed();
}

export function sinceTrimmedError(): ApiError {
  return new ApiError(
    "since_trimmed",
    "Deletions after this point of the feed have been trimmed, so you may hold documents that are gone. " +
      "Read again from since=0 and drop what does not come, or pass accept_gap=true to go on without those deletions.",
  );
}
