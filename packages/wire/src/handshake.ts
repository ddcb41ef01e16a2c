/**
 * The handshake, in which both sides prove that they know the cluster's secret without sending it. The callee sends a
 * nonce, the caller answers with its own nonce and its proof, and the callee ends with its proof.
 */
import { createHmac, timingSafeEqual } from "node:crypto";
import { acceptedSecrets, type Env, FIRST_PROTOCOL, floorViolation, PROTOCOL, type Secrets } from "@shardfeed/core";
import * as v from "valibot";
import { decodeFrame, encode } from "./codec.js";
import { MESSAGE_VERSION } from "./messages.js";
import type { Link, LinkEvents } from "./transport.js";
import { checked, count } from "./validation.js";

export interface Credentials extends Secrets {
  /** A node's name, or "" for a coordinator. */
  readonly name: string;
}

/** This process's side of a handshake. */
export interface Self extends Credentials {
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
  /** As `Self.instance`. It is "" for release 0.1.0, which sends none. */
  readonly instance: string;
}

/** Exactly one of these is called. A `temporary` failure, such as a node that is down, needs no operator. */
export interface Outcome {
  done(peer: Remote): void;
  failed(cause: string, temporary: boolean): void;
}

const TIMEOUT_MS = 2000;
const BYTES_MAX = 4096;
const LINGER_MS = 1000;
/** The members that every version's greeting must keep, so that any two versions can explain a refusal. */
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
  /** A caller that has two secrets proves the current one here, and the previous one in `proof`. */
  nextProof: v.optional(v.string(), ""),
  /** The node that the caller means to reach. The proof covers this name, so it cannot be relayed to another node. */
  callee: v.optional(v.string(), ""),
});
type Greeting = v.InferOutput<typeof greeting>;

class Mismatch extends Error {}
/** This is temporary: the connection that holds the name may be a dead process's, which soon times out. */
class NameTaken extends Mismatch {}

function prove(secret: string, ...parts: string[]): string {
  return createHmac("sha256", secret).update(JSON.stringify(parts)).digest("hex");
}

/** Release 0.1.0 reads only `proof`, and a process that has yet to be restarted knows only the previous secret. */
function callerProofs({ secret, previousSecret }: Secrets, ...parts: string[]): Partial<Greeting> {
  const proof = prove(secret, ...parts);
  return previousSecret === undefined ? { proof } : { proof: prove(previousSecret, ...parts), nextProof: proof };
}

/** Returns the secret that the other side has proved, and throws if it has proved none of ours. */
function provenSecret(self: Secrets, { proof, nextProof }: Greeting, ...parts: string[]): string {
  const given = [proof, nextProof].map((text) => Buffer.from(text));
  for (const secret of acceptedSecrets(self)) {
    const expected = Buffer.from(prove(secret, ...parts));
    if (given.some((each) => each.length === expected.length && timingSafeEqual(each, expected))) return secret;
  }
  throw new Mismatch("the two sides' SHARDFEED_SECRET differ");
}

function checkName(name: string, wanted: string): void {
  if (name !== wanted) throw new Mismatch(`the node at that address is named ${name}, not ${wanted}`);
}

function checkFloor(self: Self, name: string, protocol: number): void {
  const violation = floorViolation(name ? `node ${name}` : "the coordinator", protocol, self.floor?.());
  if (violation) throw new Mismatch(violation);
}

function sendGreeting(link: Link, fields: Partial<Greeting>): void {
  link.send(encode({ version: MESSAGE_VERSION, protocol: PROTOCOL, ...fields }));
}

/** Attaches a receiver, and calls `overflow` if the other side sends more than a handshake needs. */
function attachLimited(link: Link, events: Omit<LinkEvents, "activity">, overflow: () => void): void {
  let bytes = 0;
  const activity = (more: number): void => {
    bytes += more;
    if (bytes > BYTES_MAX) overflow();
  };
  link.attach({ ...events, activity });
}

/** Closing at once could lose the refusal, so the other side is given a moment to read it and hang up. */
function refuse(link: Link, env: Env, cause: string, temporary: boolean): void {
  const close = (): void => {
    cancel();
    link.close();
  };
  const cancel = env.after(LINGER_MS, close);
  attachLimited(link, { closed: close, frame: () => undefined }, close);
  link.send(encode({ version: MESSAGE_VERSION, refused: cause, ...(temporary && { temporary }) }));
}

/** Passes each greeting to `step`, until that returns the peer's proven identity or throws. */
function exchange(link: Link, env: Env, outcome: Outcome, step: (received: Greeting) => Remote | undefined): void {
  const fail = (cause: string, temporary: boolean): void => {
    cancel();
    link.close();
    outcome.failed(cause, temporary);
  };
  const cancel = env.after(TIMEOUT_MS, () => fail("it did not answer", true));
  const closed = (problem?: string): void =>
    fail(problem ?? "the connection was refused or closed", problem === undefined);
  const frame = (bytes: Uint8Array): void => {
    let peer: Remote | undefined;
    try {
      const [received] = decodeFrame(bytes);
      const { version, refused } = checked(envelope, received);
      if (refused !== undefined) return void fail(refused, v.is(temporaryRefusal, received));
      if (version !== MESSAGE_VERSION) {
        throw new Mismatch(`message version ${version} is unknown to a process that speaks version ${MESSAGE_VERSION}`);
      }
      peer = step(checked(greeting, received));
    } catch (error) {
      const cause = error instanceof Mismatch ? error.message : "it does not speak Shardfeed's protocol";
      cancel();
      refuse(link, env, cause, error instanceof NameTaken);
      outcome.failed(cause, error instanceof NameTaken);
    }
    if (peer === undefined) return;
    cancel();
    outcome.done(peer);
  };
  attachLimited(link, { closed, frame }, () => fail("its greeting is too long", false));
}

/** The callee's side of the handshake. */
export function greetCaller(link: Link, self: Self, env: Env, outcome: Outcome): void {
  const nonce = env.randomHex(16);
  exchange(link, env, outcome, (received) => {
    const secret = provenSecret(self, received, "caller", nonce, received.nonce, received.name, received.callee);
    checkName(self.name, received.callee);
    checkFloor(self, received.name, received.protocol);
    if (self.isTaken?.(received))
      throw new NameTaken(`another process named ${received.name} is connected to ${self.name}`);
    const proof = prove(secret, "callee", nonce, received.nonce, self.name);
    sendGreeting(link, { name: self.name, instance: self.instance ?? "", proof });
    return received;
  });
  sendGreeting(link, { nonce });
}

/** The caller's side of the handshake. */
export function greetCallee(link: Link, self: Self, callee: string, env: Env, outcome: Outcome): void {
  const nonce = env.randomHex(16);
  let challenge: string | undefined;
  exchange(link, env, outcome, (received) => {
    if (challenge === undefined) {
      // The floor is checked this early because the callee reads a refusal, and logs it, only until it has our proof.
      checkFloor(self, callee, received.protocol);
      challenge = received.nonce;
      const proofs = callerProofs(self, "caller", challenge, nonce, self.name, callee);
      sendGreeting(link, { name: self.name, instance: self.instance ?? "", callee, nonce, ...proofs });
      return undefined;
    }
    provenSecret(self, received, "callee", challenge, nonce, received.name);
    checkName(received.name, callee);
    // The floor may have risen since the first greeting.
    checkFloor(self, callee, received.protocol);
    return received;
  });
}
