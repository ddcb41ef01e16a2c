/** Reads the settings for etcd. No error message repeats a URL as it was given, because it may hold a password. */
import { createSecureContext } from "node:tls";
import type { EtcdOptions } from "@shardfeed/catalog";
import { messageOf, OperatorError } from "@shardfeed/core";
import { readCredentials, readSettingFile } from "../server/secrets.js";

export interface EtcdFlags {
  readonly etcd?: string;
  readonly etcdPrefix?: string;
  readonly etcdCa?: string;
  readonly etcdCert?: string;
  readonly etcdKey?: string;
}

type EtcdSettings = Omit<EtcdOptions, "env" | "local">;

const PREFIX_DEFAULT = "/shardfeed";
const USER = "SHARDFEED_ETCD_USER";

/** Returns undefined without `--etcd`. */
export function readEtcd({ etcd, etcdPrefix, etcdCa, etcdCert, etcdKey }: EtcdFlags): EtcdSettings | undefined {
  const hasTls = !!(etcdCa || etcdCert || etcdKey);
  if (etcd === undefined) {
    if (etcdPrefix || hasTls) throw new OperatorError("The --etcd-* flags need --etcd.");
    return undefined;
  }
  const urls = [...new Set(etcd.split(",").map(parseOrigin))];
  if (hasTls && urls.some((url) => url.startsWith("http:"))) {
    throw new OperatorError("--etcd-ca, --etcd-cert and --etcd-key need https:// in --etcd.");
  }
  if (!etcdCert !== !etcdKey) throw new OperatorError("--etcd-cert and --etcd-key go together.");
  const tls = {
    ca: readPem("--etcd-ca", etcdCa),
    cert: readPem("--etcd-cert", etcdCert),
    key: readPem("--etcd-key", etcdKey),
  };
  if (tls.ca?.includes("BEGIN CERTIFICATE") === false) throw new OperatorError("--etcd-ca holds no PEM certificate.");
  try {
    if (etcdCert) createSecureContext(tls);
  } catch (error) {
    throw new OperatorError(`--etcd-cert and --etcd-key are not a PEM certificate and its key: ${messageOf(error)}`);
  }
  return { urls, prefix: etcdPrefix ?? PREFIX_DEFAULT, tls, user: readCredentials(USER) };
}

function parseOrigin(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.username || url?.password) throw new OperatorError(`--etcd takes no user or password. Set ${USER}.`);
  if (url && /^https?:$/.test(url.protocol) && url.href === `${url.origin}/`) return url.origin;
  throw new OperatorError("--etcd takes URLs such as http://127.0.0.1:2379, with commas between and no path.");
}

function readPem(setting: string, path: string | undefined): string | undefined {
  return path === undefined ? undefined : readSettingFile(setting, path);
}
