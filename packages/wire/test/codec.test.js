// The reuse of large messages' memory.
import { expect, test } from "vitest";
import { decodeFrame, encode, REUSED_BYTES_MIN, release } from "../dist/codec.js";

const large = (number) => String(number).repeat(REUSED_BYTES_MIN);

test("a message stays whole until it is released, however many are encoded meanwhile", () => {
  const held = encode(large(0));
  const others = [];
  for (let number = 1; number < 10; number++) {
    release(encode(large("x")));
    others.push(encode(large(number)));
  }
  const all = [held, ...others];
  expect(all.map((frame, number) => decodeFrame(frame)[0] === large(number))).toEqual(all.map(() => true));
  all.forEach(release);
});

test("the memory of a released message is used for the next", () => {
  const first = encode(large(1));
  release(first);
  const second = encode(large(2));
  expect(second.buffer === first.buffer).toBe(true);
  release(second);
});
