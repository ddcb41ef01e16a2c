// Throwaway TLS certificates, made by the `openssl` command.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

/**
 * Makes a certificate authority, whose files go into `dir`.
 * @param {string} dir
 * @param {string} authority Its name.
 */
export function makeAuthority(dir, authority) {
  /** @type {(name: string, ...more: string[]) => { cert: string, key: string }} */
  const make = (name, ...more) => {
    const [cert, key] = [join(dir, `${name}.pem`), join(dir, `${name}.key`)];
    const newKey = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", key];
    execFileSync("openssl", ["req", "-x509", ...newKey, "-subj", `/CN=${name}`, "-out", cert, ...more], {
      stdio: "pipe",
    });
    return { cert, key };
  };
  const root = make(authority);
  return {
    file: root.cert,
    pem: readFileSync(root.cert, "utf8"),
    /**
     * Returns the environment variables with which a process presents a new certificate and trusts this authority.
     * @param {string} name
     */
    issue(name, hosts = "IP:127.0.0.1,IP:::1") {
      const extensions = ["-addext", `subjectAltName=${hosts}`, "-addext", "basicConstraints=CA:FALSE"];
      const { cert, key } = make(name, "-CA", root.cert, "-CAkey", root.key, ...extensions);
      return { SHARDFEED_TLS_CERT: cert, SHARDFEED_TLS_KEY: key, SHARDFEED_TLS_CA: root.cert };
    },
  };
}
