/** etcd's JSON gateway: its members, TLS and tokens. */
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { json } from "node:stream/consumers";
import { type Env, messageOf } from "@shardfeed/core";

export interface GatewayOptions {
  /** The members of one etcd cluster, as origins. */
  readonly urls: readonly string[];
  /** PEM texts. */
  readonly tls?: {
    readonly ca?: string | undefined;
    readonly cert?: string | undefined;
    readonly key?: string | undefined;
  };
  readonly user?: { readonly name: string; readonly password: string } | undefined;
  readonly env: Env;
}

/** Another member, or another try, would answer the same. */
export class EtcdRefusal extends Error {}

class Silence extends Error {}

const ATTEMPT_TIMEOUT_MS = 2000;
/** gRPC's codes for cancelled, unknown, deadline exceeded, failed precondition (a learner), internal and unavailable. */
const PASSING_CODES = [1, 2, 4, 9, 13, 14];
/** A failed precondition too, but one of the whole cluster. */
const AUTH_IS_OFF = /authentication is not enabled/;
/** A client that has a certificate and no token is denied permission. */
const NEEDS_TOKEN = /invalid auth token|user name is empty|permission denied|revision (of|in) .*is old/;
const TLS_FAULT = /CERT|^ERR_(SSL|TLS)_|^UNABLE_TO_|^EPROTO$/;

export class Gateway {
  readonly #options: GatewayOptions;
  readonly #agents: { readonly http: http.Agent; readonly https: https.Agent };
  readonly #repeated = new WeakSet<object>();
  /** The member that answered last. */
  #current = 0;
  #token: string | undefined;
  #closed = false;

  constructor(options: GatewayOptions) {
    this.#options = options;
    this.#agents = {
      http: new http.Agent({ keepAlive: true }),
      https: new https.Agent({ keepAlive: true, ...options.tls }),
    };
  }

  /** Tries each member in turn, so the request must be safe to repeat. */
  async call<T extends object>(path: string, body: object, timeoutMs = ATTEMPT_TIMEOUT_MS): Promise<T> {
    const { urls } = this.#options;
    const first = this.#current;
    const causes = new Map<string, unknown>();
    for (let step = 0; step <= urls.length; step++) {
      const index = (first + step) % urls.length;
      const url = urls[index] as string;
      // The first member gets a second try if only its connection broke.
      if (causes.get(url) instanceof Silence) break;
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
    const message = describeAll(causes);
    const isTls = (cause: unknown): boolean => TLS_FAULT.test((cause as NodeJS.ErrnoException).code ?? "");
    throw [...causes.values()].every(isTls) ? new EtcdRefusal(message) : new Error(message);
  }

  /** The messages of a stream from the first member that begins one, starting with the member that answered last. */
  async *stream<T>(path: string, body: object, signal: AbortSignal): AsyncGenerator<T> {
    const { urls } = this.#options;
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
    throw new Error(describeAll(causes));
  }

  /** Fails if the first message is late. */
  async *#streamFrom<T>(url: string, path: string, body: object, signal: AbortSignal): AsyncGenerator<T> {
    const { request, response } = this.#send(url, path, body, this.#token);
    const end = (): void => void request.destroy(new Error("the stream did not begin"));
    const cancel = this.#options.env.after(ATTEMPT_TIMEOUT_MS, end);
    signal.addEventListener("abort", end);
    try {
      const incoming = await response;
      if (incoming.statusCode !== 200) throw await failureOf(incoming);
      let rest = "";
      for await (const chunk of incoming.setEncoding("utf8") as AsyncIterable<string>) {
        const lines = chunk.split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop() ?? "";
        for (const line of lines) {
          cancel();
          // Once the status is out, the gateway reports a failure as a message.
          const message = JSON.parse(line) as { error?: { message?: string } };
          if (message.error) throw new Error(message.error.message ?? line.slice(0, FAILURE_LENGTH_MAX));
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
    for (const agent of Object.values(this.#agents)) agent.destroy();
  }

  /** Signs in only when etcd asks, so it works before and after authentication is turned on. */
  async #callAsUser<T>(url: string, path: string, body: object, timeoutMs: number): Promise<T> {
    const { user } = this.#options;
    try {
      return await this.#attempt<T>(url, path, body, timeoutMs, this.#token);
    } catch (error) {
      if (!(error instanceof EtcdRefusal && NEEDS_TOKEN.test(error.message))) throw error;
      if (!user) throw new EtcdRefusal("it asks for a user and a password");
    }
    this.#token = undefined;
    const token = await this.#signIn(url, user);
    this.#token = token;
    return this.#attempt<T>(url, path, body, timeoutMs, token);
  }

  /** Undefined if authentication has been turned off since etcd asked for a token. */
  async #signIn(url: string, user: object): Promise<string | undefined> {
    try {
      return (await this.#attempt<{ token: string }>(url, "auth/authenticate", user, ATTEMPT_TIMEOUT_MS)).token;
    } catch (error) {
      if (error instanceof EtcdRefusal && AUTH_IS_OFF.test(error.message)) return undefined;
      throw error;
    }
  }

  async #attempt<T>(url: string, path: string, body: object, timeoutMs: number, token?: string): Promise<T> {
    const { request, response } = this.#send(url, path, body, token);
    let silence: Silence | undefined;
    const cancel = this.#options.env.after(timeoutMs, () => {
      silence = new Silence(`no answer within ${timeoutMs} ms`);
      request.destroy(silence);
    });
    try {
      const incoming = await response;
      if (incoming.statusCode !== 200) throw await failureOf(incoming);
      const answer = (await json(incoming)) as { header?: unknown } | null;
      if (!answer?.header) throw new Error("the answer is not etcd's");
      return answer as T;
    } catch (error) {
      throw silence ?? error;
    } finally {
      cancel();
    }
  }

  #send(
    url: string,
    path: string,
    body: object,
    token: string | undefined,
  ): { request: http.ClientRequest; response: Promise<IncomingMessage> } {
    if (this.#closed) throw new Error("the catalog is closed");
    // With `hasleader`, a member that is cut off from the others fails at once, and ends its watches.
    const headers = {
      "content-type": "application/json",
      "grpc-metadata-hasleader": "true",
      ...(token && { authorization: token }),
    };
    const [client, agent] = url.startsWith("https:") ? [https, this.#agents.https] : [http, this.#agents.http];
    const request = client.request(`${url}/v3/${path}`, { method: "POST", headers, agent });
    const response = new Promise<IncomingMessage>((resolve, reject) => {
      request.on("response", resolve).on("error", reject).end(JSON.stringify(body));
    });
    return { request, response };
  }
}

const FAILURE_LENGTH_MAX = 500;

async function failureOf(response: IncomingMessage): Promise<Error> {
  let text = "";
  for await (const chunk of response.setEncoding("utf8")) text = (text + chunk).slice(0, FAILURE_LENGTH_MAX);
  try {
    const { code, message } = JSON.parse(text) as { code: number; message: string };
    if (message)
      return PASSING_CODES.includes(code) && !AUTH_IS_OFF.test(message) ? new Error(message) : new EtcdRefusal(message);
  } catch {
    // What is in front of the gateway answers in plain text.
  }
  const message = `status ${response.statusCode}: ${text.trim()}`;
  return (response.statusCode ?? 0) < 500 ? new EtcdRefusal(message) : new Error(message);
}

function describeAll(causes: ReadonlyMap<string, unknown>): string {
  return [...causes].map(([url, cause]) => `${url}: ${describe(cause)}`).join("; ");
}

/** A failure to connect to a name with several addresses has only a code. */
function describe(cause: unknown): string {
  return messageOf(cause).trim() || String((cause as NodeJS.ErrnoException).code);
}
