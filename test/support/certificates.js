// Throwaway certificates, made by the `openssl` command.
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

export const HAS_OPENSSL = spawnSync("openssl", ["version"]).status === 0;

/** An authority in `dir`. `issue` gives the variables with which a process shows a certificate and trusts it. */
export function makeAuthority(dir, authority) {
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
    issue(name, hosts = "IP:127.0.0.1,IP:::1") {
      const extensions = ["-addext", `subjectAltName=${hosts}`, "-addext", "basicConstraints=CA:FALSE"];
      const { cert, key } = make(name, "-CA", root.cert, "-CAkey", root.key, ...extensions);
      return { SHARDFEED_TLS_CERT: cert, SHARDFEED_TLS_KEY: key, SHARDFEED_TLS_CA: root.cert };
    },
  };
}
