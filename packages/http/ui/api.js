// Sends the page's requests to the coordinator.

const REQUEST_MS_MAX = 30_000;

/** The coordinator answered with an error status. */
export class HttpError extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

export function urlPath(...parts) {
  return parts.map((part) => `/${encodeURIComponent(part)}`).join("");
}

/** Resolves with the JSON answer. `signal` cancels it. */
export async function request(path, { method, body, signal, reviver } = {}) {
  const timeout = AbortSignal.timeout(REQUEST_MS_MAX);
  // A relative URL would inherit any password in the address bar, which `fetch` refuses.
  const response = await fetch(location.origin + path, {
    method,
    body: body && JSON.stringify(body),
    headers: body && { "Content-Type": "application/json" },
    cache: "no-store",
    signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
  });
  const answer = JSON.parse(await response.text(), reviver);
  if (!response.ok) throw new HttpError(response.status, answer.reason);
  return answer;
}

export function errorText(error) {
  return error instanceof HttpError ? error.message : "The coordinator does not answer.";
}

export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Waits for as long as the tab is hidden, so that a page that nobody sees costs the cluster nothing. */
export async function untilVisible() {
  if (!document.hidden) return;
  await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}
