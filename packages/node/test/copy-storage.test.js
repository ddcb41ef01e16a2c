// A copy can close during any await. These are the guards that spare its tasks from checking for that.
import { emptyReplica, FailoverLog } from "@shardfeed/core";
import { expect, test, vi } from "vitest";
import { CopyStorage } from "../dist/copy/copy-storage.js";
import { Replica } from "../dist/copy/replica.js";

const CLOSED = { reason: "absent", message: "node1 has closed its copy" };

function openCopy() {
  const commits = {
    store: {},
    atomically: (change) => change(),
    get: () => "value",
    put: vi.fn(),
    enlist: vi.fn(),
    fail: vi.fn(),
  };
  const storage = new CopyStorage({}, commits, {}, "node1");
  const env = { after: () => () => {} };
  const identity = { database: { uuid: "db", q: 1, settings: {} }, range: 0, local: false };
  const replica = new Replica(identity, emptyReplica(new FailoverLog(), false), { node: "node1", env, storage });
  return { commits, storage, replica };
}

test("a closed copy begins no change and no range read, but still commits what it had changed", () => {
  const { commits, storage } = openCopy();
  const change = vi.fn();
  storage.status = "closed";
  expect(() => storage.atomically(change)).toThrow(CLOSED.message);
  expect(() => storage.store).toThrow(CLOSED.message);
  storage.put("state", "last");
  expect(change).not.toHaveBeenCalled();
  expect(commits.put).toHaveBeenCalledWith("state", "last");
});

test("a discarded copy neither reads nor writes, and does not stop the node over it", () => {
  const { commits, storage } = openCopy();
  storage.status = "discarded";
  storage.markDirty();
  expect(() => storage.get("key")).toThrow(CLOSED.message);
  expect(() => storage.put("key", "value")).toThrow(CLOSED.message);
  for (const method of [commits.put, commits.enlist, commits.fail]) expect(method).not.toHaveBeenCalled();
});

test("closing fails the waits that are under way, and those that begin later", async () => {
  const { replica } = openCopy();
  const waiting = replica.until(() => false, 60_000);
  replica.close();
  await expect(waiting).rejects.toMatchObject(CLOSED);
  await expect(replica.until(() => true, 60_000)).rejects.toMatchObject(CLOSED);
});

test("an event that breaks an invariant stops the node, and leaves the state as it was", () => {
  const { commits, replica } = openCopy();
  const { state } = replica;
  expect(() => replica.apply({ kind: "sync", clock: { a: 1 } })).toThrow("only what it has applied");
  expect(commits.fail).toHaveBeenCalledOnce();
  expect(replica.state).toBe(state);
});
