/** A client for etcd's JSON gateway over HTTP or TLS. It fails over between members, and signs in when asked to. */
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { json } from "node:stream/consumers";
import { type Env, messageOf } from "@shardfeed/core";

export interface GatewayOptions {
  /** The members of one etcd cluster, as origins. */
  readonly urls: readonly string[];
  /** The certificates and the key, as PEM texts. */
  readonly tls?: Readonly<Partial<Record<"ca" | "cert" | "key", string | undefined>>>;
  readonly user?: { readonly name: string; readonly password: string } | undefined;
  readonly env: Env;
}

/** An error that another member, or another try, would give too. */
export class EtcdRefusal extends Error {}

class Timeout extends Error {}

/** `response` rejects unless the status is 200. */
type Exchange = { readonly request: http.ClientRequest; readonly response: Promise<IncomingMessage> };

const ATTEMPT_TIMEOUT_MS = 2000;
const ERROR_LENGTH_MAX = 500;
/** gRPC's cancelled, unknown, deadline exceeded, failed precondition (from a learner), internal and unavailable. */
const TRANSIENT_CODES = [1, 2, 4, 9, 13, 14];
/** This has the code of a failed precondition too, but every member would say the same. */
const AUTH_IS_OFF = /authentication is not enabled/;
/** A client that has a certificate but no token is told "permission denied". */
const NEEDS_TOKEN = /invalid auth token|user name is empty|permission denied|revision (of|in) .*is old/;
const TLS_ERROR_CODE = /CERT|^ERR_(SSL|TLS)_|^UNABLE_TO_|^EPROTO$/;

export class Gateway {
  readonly #httpAgent = new http.Agent({ keepAlive: true });
  readonly #httpsAgent: https.Agent;
  readonly #repeated = new WeakSet<object>();
  /** The member that answered last. */
  #current = 0;
  #token: string | undefined;
  #closed = false;

  constructor(private readonly options: GatewayOptions) {
    this.#httpsAgent = new https.Agent({ keepAlive: true, ...options.tls });
  }

  /** Tries each member in turn, so the request must be safe to repeat. */
  async call<T extends object>(path: string, body: object, timeoutMs = ATTEMPT_TIMEOUT_MS): Promise<T> {
    const { urls } = this.options;
    const first = this.#current;
    const causes = new Map<string, unknown>();
    for (let step = 0; step <= urls.length; step++) {
      const index = (first + step) % urls.length;
      const url = urls[index] as string;
      // The loop ends with a second try of the first member, in case only its connection broke.
      if (causes.get(url) instanceof Timeout) break;
      try {
        const answer = await this.#callAsUser<T>(url, path, body, timeoutMs);
        this.#current = index;
        if (step > 0) this.#repeated.add(answer);
        return answer;
      } catch (error) {
        if (error instanceof EtcdRefusal) throw error;
        causes.set(url, error);
      }
    }
    const message = describeFailures(causes);
    const isTls = (cause: unknown): boolean => TLS_ERROR_CODE.test((cause as NodeJS.ErrnoException).code ?? "");
    throw [...causes.values()].every(isTls) ? new EtcdRefusal(message) : new Error(message);
  }

  /** Streams from the first member that sends a message, starting with the member that answered last. */
  async *stream<T>(path: string, body: object, signal: AbortSignal): AsyncGenerator<T> {
    const { urls } = this.options;
    const causes = new Map<string, unknown>();
    for (const url of [...urls.slice(this.#current), ...urls.slice(0, this.#current)]) {
      let begun = false;
      try {
        for await (const message of this.#streamFrom<T>(url, path, body, signal)) {
          begun = true;
          yield message;
        }
        if (begun) return;
        causes.set(url, "the stream ended before it began");
      } catch (error) {
        if (begun || signal.aborted) throw error;
        causes.set(url, error);
      }
    }
    throw new Error(describeFailures(causes));
  }

  /** Only the first message has a timeout, because a healthy watch may be quiet. */
  async *#streamFrom<T>(url: string, path: string, body: object, signal: AbortSignal): AsyncGenerator<T> {
    const { request, response } = this.#send(url, path, body, this.#token);
    const end = (): void => void request.destroy(new Error("the stream did not begin"));
    const cancel = this.options.env.after(ATTEMPT_TIMEOUT_MS, end);
    signal.addEventListener("abort", end);
    try {
      let rest = "";
      for await (const chunk of (await response).setEncoding("utf8") as AsyncIterable<string>) {
        const lines = chunk.split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop() ?? "";
        for (const line of lines) {
          cancel();
          // After it has sent the status, the gateway can report a failure only as a message.
          const message = JSON.parse(line) as { error?: { message?: string } };
          if (message.error) throw new Error(message.error.message ?? line.slice(0, ERROR_LENGTH_MAX));
          yield message as T;
        }
      }
    } finally {
      cancel();
      signal.removeEventListener("abort", end);
      request.destroy();
    }
  }

  /** Whether an earlier attempt at the request that got this answer may have reached etcd. */
  wasRepeated(answer: object): boolean {
    return this.#repeated.has(answer);
  }

  close(): void {
    this.#closed = true;
    for (const agent of [this.#httpAgent, this.#httpsAgent]) agent.destroy();
  }

  /** Signs in only when etcd asks, so it works before and after authentication is turned on. */
  async #callAsUser<T>(url: string, path: string, body: object, timeoutMs: number): Promise<T> {
    const { user } = this.options;
    try {
      return await this.#attempt<T>(url, path, body, timeoutMs, this.#token);
    } catch (error) {
      if (!(error instanceof EtcdRefusal && NEEDS_TOKEN.test(error.message))) throw error;
      if (!user) throw new EtcdRefusal("it asks for a user and a password");
    }
    this.#token = undefined;
    try {
      this.#token = (await this.#attempt<{ token: string }>(url, "auth/authenticate", user, ATTEMPT_TIMEOUT_MS)).token;
    } catch (error) {
      // Authentication may have been turned off since etcd asked for a token.
      if (!(error instanceof EtcdRefusal && AUTH_IS_OFF.test(error.message))) throw error;
    }
    return this.#attempt<T>(url, path, body, timeoutMs, this.#token);
  }

  async #attempt<T>(url: string, path: string, body: object, timeoutMs: number, token?: string): Promise<T> {
    const { request, response } = this.#send(url, path, body, token);
    let timeout: Timeout | undefined;
    const cancel = this.options.env.after(timeoutMs, () => {
      timeout = new Timeout(`no answer within ${timeoutMs} ms`);
      request.destroy(timeout);
    });
    try {
      const answer = (await json(await response)) as { header?: unknown } | null;
      if (!answer?.header) throw new Error("the answer is not etcd's");
      return answer as T;
    } catch (error) {
      throw timeout ?? error;
    } finally {
      cancel();
    }
  }

  #send(url: string, path: string, body: object, token: string | undefined): Exchange {
    if (this.#closed) throw new Error("the catalog is closed");
    // With `hasleader`, a member that is cut off from the others fails at once, and ends its watches.
    const headers = {
      "content-type": "application/json",
      "grpc-metadata-hasleader": "true",
      ...(token && { authorization: token }),
    };
    const [client, agent] = url.startsWith("https:") ? [https, this.#httpsAgent] : [http, this.#httpAgent];
    const request = client.request(`${url}/v3/${path}`, { method: "POST", headers, agent });
    const response = new Promise<IncomingMessage>((resolve, reject) => {
      request.on("response", resolve).on("error", reject).end(JSON.stringify(body));
    }).then(async (incoming) => (incoming.statusCode === 200 ? incoming : Promise.reject(await readError(incoming))));
    return { request, response };
  }
}

async function readError(response: IncomingMessage): Promise<Error> {
  let text = "";
  for await (const chunk of response.setEncoding("utf8")) text = (text + chunk).slice(0, ERROR_LENGTH_MAX);
  try {
    const { code, message } = JSON.parse(text) as { code: number; message: string };
    if (message)
      return TRANSIENT_CODES.includes(code) && !AUTH_IS_OFF.test(message)
        ? new Error(message)
        : new EtcdRefusal(message);
  } catch {
    // A proxy in front of the gateway may answer in plain text.
  }
  const message = `status ${response.statusCode}: ${text.trim()}`;
  return (response.statusCode ?? 0) < 500 ? new EtcdRefusal(message) : new Error(message);
}

function describeFailures(causes: ReadonlyMap<string, unknown>): string {
  // A failure to connect to a name with several addresses has a code, but no message.
  const describe = (cause: unknown): string => messageOf(cause).trim() || String((cause as NodeJS.ErrnoException).code);
  return [...causes].map(([url, cause]) => `${url}: ${describe(cause)}`).join("; ");
}
