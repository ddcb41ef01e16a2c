// Exits with 0 if the process in this container is ready, and otherwise prints why not.
import { once } from "node:events";
import { text } from "node:stream/consumers";

const TIMEOUT_MS = 3000;
const port = process.env.SHARDFEED_HEALTH_PORT || 5984;
const signal = AbortSignal.timeout(TIMEOUT_MS);

async function requestReadiness(scheme) {
  const { get } = await import(`node:${scheme}`);
  // The certificate is not for 127.0.0.1, so it is not verified. Nothing confidential is sent or read.
  const [response] = await once(
    get(`${scheme}://127.0.0.1:${port}/_ready`, { signal, rejectUnauthorized: false }),
    "response",
  );
  return { status: response.statusCode, wantsTls: "upgrade" in response.headers, body: await text(response) };
}

try {
  const plain = await requestReadiness("http");
  const { status, body } = plain.wantsTls ? await requestReadiness("https") : plain;
  console.log(body.trim());
  process.exit(status === 200 ? 0 : 1);
} catch (error) {
  console.log(error.message);
  process.exit(1);
}
