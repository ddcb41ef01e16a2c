/** Reads the TLS settings. They are checked at the start, so that an error can name the flag that is wrong. */
import { createPrivateKey, X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { messageOf, OperatorError } from "@shardfeed/core";
import type { Certificate } from "@shardfeed/wire";
import { readSettingFile } from "./secrets.js";

export interface TlsFlags {
  readonly tlsCert?: string;
  readonly tlsKey?: string;
  readonly tlsCa?: string;
}

/** Reads the certificate and key that this process presents on its own port. */
export function readCertificate({ tlsCert, tlsKey }: TlsFlags): Certificate | undefined {
  if (tlsCert === undefined && tlsKey === undefined) return undefined;
  if (tlsCert === undefined || tlsKey === undefined) throw new OperatorError("--tls-cert and --tls-key go together.");
  const [cert, key] = [readSettingFile("--tls-cert", tlsCert), readSettingFile("--tls-key", tlsKey)];
  const leaf = parsePem("--tls-cert", "certificate", () => new X509Certificate(cert));
  if (!leaf.checkPrivateKey(parsePem("--tls-key", "key without a passphrase", () => createPrivateKey(key)))) {
    throw new OperatorError("--tls-key is not the key of the first certificate in --tls-cert.");
  }
  if (Date.parse(leaf.validTo) < Date.now()) throw new OperatorError(`--tls-cert expired on ${leaf.validTo}.`);
  try {
    createSecureContext({ cert, key });
  } catch (error) {
    throw new OperatorError(`Cannot use --tls-cert and --tls-key: ${messageOf(error)}`);
  }
  return { cert, key };
}

/** Reads the certificate authorities against which nodes' certificates are verified. */
export function readAuthority({ tlsCa }: TlsFlags): string | undefined {
  if (tlsCa === undefined) return undefined;
  const ca = readSettingFile("--tls-ca", tlsCa);
  parsePem("--tls-ca", "certificate", () => new X509Certificate(ca));
  return ca;
}

function parsePem<T>(flag: string, kind: string, parse: () => T): T {
  try {
    return parse();
  } catch {
    throw new OperatorError(`The file of ${flag} holds no PEM ${kind}.`);
  }
}
