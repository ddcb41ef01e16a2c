/** Both ends prove that they know the cluster's secret, without sending it, before any message is read. */
import { createHmac, timingSafeEqual } from "node:crypto";
import { type Env, messageOf } from "@shardfeed/core";
import { z } from "zod";
import { decodeFrame, encode } from "./codec.js";
import { MESSAGE_VERSION } from "./messages.js";
import type { Link } from "./transport.js";

export interface Credentials {
  /** A node's name, or "" for a coordinator. */
  readonly name: string;
  readonly secret: string;
}

/** Called with the other side's name, or with why there is no connection; `unreachable` needs no operator. */
export interface HandshakeEvents {
  done(peer: string): void;
  failed(cause: string, unreachable: boolean): void;
}

const TIMEOUT_MS = 2000;
const BYTES_MAX = 4096;
const greeting = z.object({
  version: z.number(),
  name: z.string().default(""),
  nonce: z.string().default(""),
  proof: z.string().default(""),
  refused: z.string().optional(),
});
type Greeting = z.infer<typeof greeting>;

function prove(secret: string, ...parts: string[]): string {
  return createHmac("sha256", secret).update(JSON.stringify(parts)).digest("hex");
}

function checkProof(given: string, expected: string): void {
  const [a, b] = [Buffer.from(given), Buffer.from(expected)];
  if (a.length !== b.length || !timingSafeEqual(a, b)) throw new Error("the two sides' SHARDFEED_SECRET differ");
}

function say(link: Link, fields: Partial<Greeting>): void {
  link.send(encode({ version: MESSAGE_VERSION, ...fields }));
}

/** Feeds greetings to `step` until it returns the peer's name. */
function converse(link: Link, env: Env, events: HandshakeEvents, step: (heard: Greeting) => string | undefined): void {
  let bytes = 0;
  const fail = (cause: string, unreachable: boolean): void => {
    cancel();
    link.close();
    events.failed(cause, unreachable);
  };
  const cancel = env.after(TIMEOUT_MS, () => fail("it did not answer", true));
  link.attach({
    closed: () => fail("the connection was refused or closed", true),
    activity: (count) => {
      bytes += count;
      if (bytes > BYTES_MAX) fail("its greeting is too long", false);
    },
    frame: (frame) => {
      let peer: string | undefined;
      try {
        const heard = greeting.parse(decodeFrame(frame)[0]);
        if (heard.refused !== undefined) return fail(heard.refused, false);
        if (heard.version !== MESSAGE_VERSION) {
          throw new Error(`message version ${heard.version} met message version ${MESSAGE_VERSION}`);
        }
        peer = step(heard);
      } catch (error) {
        const cause = error instanceof z.ZodError ? "it does not speak Shardfeed's protocol" : messageOf(error);
        say(link, { refused: cause });
        return fail(cause, false);
      }
      if (peer === undefined) return;
      cancel();
      events.done(peer);
    },
  });
}

export function greetCaller(link: Link, self: Credentials, env: Env, events: HandshakeEvents): void {
  const nonce = env.randomHex(16);
  converse(link, env, events, (heard) => {
    checkProof(heard.proof, prove(self.secret, "caller", nonce, heard.nonce, heard.name));
    say(link, { name: self.name, proof: prove(self.secret, "callee", nonce, heard.nonce, self.name) });
    return heard.name;
  });
  say(link, { nonce });
}

export function greetCallee(link: Link, self: Credentials, callee: string, env: Env, events: HandshakeEvents): void {
  const nonce = env.randomHex(16);
  let challenge: string | undefined;
  converse(link, env, events, (heard) => {
    if (challenge === undefined) {
      challenge = heard.nonce;
      say(link, { name: self.name, nonce, proof: prove(self.secret, "caller", challenge, nonce, self.name) });
      return undefined;
    }
    checkProof(heard.proof, prove(self.secret, "callee", challenge, nonce, heard.name));
    if (heard.name !== callee) throw new Error(`the node at that address is named ${heard.name}, not ${callee}`);
    return heard.name;
  });
}
