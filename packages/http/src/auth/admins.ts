/** The server's admins: the one that it was started with, and those of a list that may change. */
import { createHash, timingSafeEqual } from "node:crypto";
import { type Admin, SERVER_ADMIN_ROLE } from "@shardfeed/core";
import type { Account } from "./accounts.js";
import type { Reloadable } from "./reloadable.js";

export class Admins {
  #byName = new Map<string, Account>();

  constructor(fixed: Admin | undefined, list: Reloadable<readonly Admin[]> | undefined, changed: () => void) {
    const load = (): void => {
      const admins = [...(list?.current ?? []), ...(fixed ? [fixed] : [])];
      this.#byName = new Map(
        admins.map(({ name, password }) => [name, { name, roles: [SERVER_ADMIN_ROLE], stamp: sha256(password) }]),
      );
    };
    load();
    list?.onChange(() => {
      load();
      changed();
    });
  }

  find(name: string): Account | undefined {
    return this.#byName.get(name);
  }
}

export function isAdminPassword({ stamp }: Account, password: string): boolean {
  return timingSafeEqual(Buffer.from(sha256(password)), Buffer.from(stamp));
}

/** Digests have one length, so comparing them gives away neither the password nor how long it is. */
function sha256(password: string): string {
  return createHash("sha256").update(password).digest("base64");
}
