import type { EtcdOptions } from "./etcd/etcd-store.js";
import type { CatalogStore } from "./store.js";

export * from "./catalog.js";
export * from "./embedded.js";
export { CATALOG_VERSION } from "./keys.js";
export * from "./store.js";
export type { EtcdOptions };

/** The catalog that several coordinators share. It opens while etcd is down too, with what `local` holds. */
export async function openEtcdStore(options: EtcdOptions): Promise<CatalogStore> {
  return (await import("./etcd/etcd-store.js")).EtcdStore.open(options);
}
