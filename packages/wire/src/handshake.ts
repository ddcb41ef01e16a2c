/** Both ends prove that they know the cluster's secret, without sending it, before any message is read. */

import { createHmac, timingSafeEqual } from "node:crypto";
import { type Env, FIRST_PROTOCOL, floorViolation, PROTOCOL } from "@shardfeed/core";
import * as v from "valibot";
import { decodeFrame, encode } from "./codec.js";
import { MESSAGE_VERSION } from "./messages.js";
import { checked, count } from "./shapes.js";
import type { Link } from "./transport.js";

export interface Credentials {
  /** A node's name, or "" for a coordinator. */
  readonly name: string;
  readonly secret: string;
}

/** What one side brings to a handshake. */
export interface Greeter extends Credentials {
  /** Random, and new at each start, so that two processes of one name can be told apart. */
  readonly instance?: string;
  /** The lowest protocol level that the other side may speak. */
  floor?(): number | undefined;
  /** Whether another process is connected under the caller's name. */
  isTaken?(caller: Remote): boolean;
}

/** The process at the other end of a connection. */
export interface Remote {
  /** A node's name, or "" for a coordinator. */
  readonly name: string;
  /** The highest protocol level that it speaks. */
  readonly protocol: number;
  /** See `Greeter`. Release 0.1.0 gives none, which is "". */
  readonly instance: string;
}

/** Called with who the other side is, or with why there is no connection; `unreachable` needs no operator. */
export interface HandshakeEvents {
  done(peer: Remote): void;
  failed(cause: string, unreachable: boolean): void;
}

const TIMEOUT_MS = 2000;
const BYTES_MAX = 4096;
const LINGER_MS = 1000;
/** All that every version's greeting must keep, so that any two can say why they part. */
const envelope = v.object({ version: v.number(), refused: v.optional(v.string()) });
/** A refusal that may end by itself, so the caller tries again soon and alerts nobody. */
const temporaryRefusal = v.object({ temporary: v.literal(true) });
const greeting = v.object({
  ...envelope.entries,
  name: v.optional(v.string(), ""),
  protocol: v.optional(count, FIRST_PROTOCOL),
  instance: v.optional(v.string(), ""),
  nonce: v.optional(v.string(), ""),
  proof: v.optional(v.string(), ""),
  /** The node that the caller means to reach. Its proof is good for no other, so it cannot be passed on. */
  callee: v.optional(v.string(), ""),
});
type Greeting = v.InferOutput<typeof greeting>;

class Mismatch extends Error {}
/** The connection that holds the name may be that of a dead process, which is soon found to be silent. */
class NameTaken extends Mismatch {}

function prove(secret: string, ...parts: string[]): string {
  return createHmac("sha256", secret).update(JSON.stringify(parts)).digest("hex");
}

function checkProof(given: string, expected: string): void {
  const [a, b] = [Buffer.from(given), Buffer.from(expected)];
  if (a.length !== b.length || !timingSafeEqual(a, b)) throw new Mismatch("the two sides' SHARDFEED_SECRET differ");
}

function checkName(name: string, wanted: string): void {
  if (name !== wanted) throw new Mismatch(`the node at that address is named ${name}, not ${wanted}`);
}

function checkFloor(self: Greeter, name: string, protocol: number): void {
  const fault = floorViolation(name ? `node ${name}` : "the coordinator", protocol, self.floor?.());
  if (fault) throw new Mismatch(fault);
}

function say(link: Link, fields: Partial<Greeting>): void {
  link.send(encode({ version: MESSAGE_VERSION, protocol: PROTOCOL, ...fields }));
}

/** Closing at once could lose the refusal, so the other side is given a moment to read it and hang up. */
function refuse(link: Link, env: Env, cause: string, temporary: boolean): void {
  const close = (): void => {
    cancel();
    link.close();
  };
  const cancel = env.after(LINGER_MS, close);
  let bytes = 0;
  link.attach({
    closed: close,
    frame: () => undefined,
    activity: (count) => {
      bytes += count;
      if (bytes > BYTES_MAX) close();
    },
  });
  link.send(encode({ version: MESSAGE_VERSION, refused: cause, ...(temporary && { temporary }) }));
}

/** Feeds greetings to `step` until it returns the one that proves who the peer is. */
function converse(link: Link, env: Env, events: HandshakeEvents, step: (heard: Greeting) => Remote | undefined): void {
  let bytes = 0;
  const fail = (cause: string, unreachable: boolean): void => {
    cancel();
    link.close();
    events.failed(cause, unreachable);
  };
  const cancel = env.after(TIMEOUT_MS, () => fail("it did not answer", true));
  link.attach({
    closed: (fault) => fail(fault ?? "the connection was refused or closed", fault === undefined),
    activity: (count) => {
      bytes += count;
      if (bytes > BYTES_MAX) fail("its greeting is too long", false);
    },
    frame: (frame) => {
      let peer: Remote | undefined;
      try {
        const [heard] = decodeFrame(frame);
        const { version, refused } = checked(envelope, heard);
        if (refused !== undefined) return fail(refused, v.is(temporaryRefusal, heard));
        if (version !== MESSAGE_VERSION) {
          throw new Mismatch(
            `message version ${version} is unknown to a process that speaks version ${MESSAGE_VERSION}`,
          );
        }
        peer = step(checked(greeting, heard));
      } catch (error) {
        const cause = error instanceof Mismatch ? error.message : "it does not speak Shardfeed's protocol";
        cancel();
        refuse(link, env, cause, error instanceof NameTaken);
        return events.failed(cause, error instanceof NameTaken);
      }
      if (peer === undefined) return;
      cancel();
      events.done(peer);
    },
  });
}

export function greetCaller(link: Link, self: Greeter, env: Env, events: HandshakeEvents): void {
  const nonce = env.randomHex(16);
  converse(link, env, events, (heard) => {
    checkProof(heard.proof, prove(self.secret, "caller", nonce, heard.nonce, heard.name, heard.callee));
    checkName(self.name, heard.callee);
    checkFloor(self, heard.name, heard.protocol);
    if (self.isTaken?.(heard)) throw new NameTaken(`another process named ${heard.name} is connected to ${self.name}`);
    const proof = prove(self.secret, "callee", nonce, heard.nonce, self.name);
    say(link, { name: self.name, instance: self.instance ?? "", proof });
    return heard;
  });
  say(link, { nonce });
}

export function greetCallee(link: Link, self: Greeter, callee: string, env: Env, events: HandshakeEvents): void {
  const nonce = env.randomHex(16);
  let challenge: string | undefined;
  converse(link, env, events, (heard) => {
    if (challenge === undefined) {
      // The callee reads a refusal only until it has had our proof, and its log should say why it is left alone.
      checkFloor(self, callee, heard.protocol);
      challenge = heard.nonce;
      const proof = prove(self.secret, "caller", challenge, nonce, self.name, callee);
      say(link, { name: self.name, instance: self.instance ?? "", callee, nonce, proof });
      return undefined;
    }
    checkProof(heard.proof, prove(self.secret, "callee", challenge, nonce, heard.name));
    checkName(heard.name, callee);
    // The floor may have risen since the first greeting.
    checkFloor(self, callee, heard.protocol);
    return heard;
  });
}
