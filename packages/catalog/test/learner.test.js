// The gateway client against mocks, for answers that the other tests' etcd does not give, such as a learner's.
import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { realEnv } from "../../cli/dist/server/env.js";
import { EtcdRefusal, Gateway } from "../dist/etcd/gateway.js";

const LEARNER = { code: 9, message: "etcdserver: rpc not supported for learner" };
const AUTH_IS_OFF = { code: 9, message: "etcdserver: authentication is not enabled" };
const NO_USER = { code: 3, message: "etcdserver: user name is empty" };
const ANSWER = { header: { revision: "1" } };

/** `answer` is given the path and the token, and returns a status and a body. */
async function useMember(answer) {
  const server = createServer((req, res) => {
    const [status, body] = answer(req.url.slice("/v3/".length), req.headers.authorization);
    res.writeHead(status).end(`${JSON.stringify(body)}\n`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

async function useGateway(...answers) {
  const urls = await Promise.all(answers.map(useMember));
  const gateway = new Gateway({ urls, user: { name: "a", password: "b" }, env: realEnv("test", "silent") });
  onTestFinished(() => gateway.close());
  return gateway;
}

test("a call skips a learner", async () => {
  const gateway = await useGateway(
    () => [400, LEARNER],
    () => [200, ANSWER],
  );
  expect(await gateway.call("kv/range", {})).toEqual(ANSWER);
});

test("learners alone are an outage, and not a mistake in the settings", async () => {
  const failure = await (await useGateway(() => [400, LEARNER])).call("kv/range", {}).catch((error) => error);
  expect(failure.message).toMatch(/learner/);
  expect(failure).not.toBeInstanceOf(EtcdRefusal);
});

test("signing in skips a learner", async () => {
  const gateway = await useGateway(
    (path) => [400, path === "auth/authenticate" ? LEARNER : NO_USER],
    (path, token) => {
      if (path === "auth/authenticate") return [200, { ...ANSWER, token: "t" }];
      return token === "t" ? [200, ANSWER] : [400, NO_USER];
    },
  );
  expect(await gateway.call("kv/range", {})).toEqual(ANSWER);
});

test("a call goes on without a token once authentication is turned off", async () => {
  const answers = [
    [400, NO_USER],
    [400, AUTH_IS_OFF],
    [200, ANSWER],
  ];
  const gateway = await useGateway(
    () => answers.shift(),
    () => [200, { header: { revision: "of another member" } }],
  );
  expect(await gateway.call("kv/range", {})).toEqual(ANSWER);
});

test.each([
  [400, LEARNER],
  [400, { error: LEARNER }],
  [200, { error: LEARNER }],
])("a watch skips a learner that answers %i %j", async (status, body) => {
  const created = { result: { created: true } };
  const gateway = await useGateway(
    () => [status, body],
    () => [200, created],
  );
  const messages = [];
  for await (const message of gateway.stream("watch", {}, new AbortController().signal)) messages.push(message);
  expect(messages).toEqual([created]);
});
