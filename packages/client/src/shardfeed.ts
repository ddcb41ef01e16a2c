/** The handles of a server and of its databases. Making one sends no request. */
import { Consumer, type ConsumerInfo } from "./consumer.js";
import type { Pouch } from "./device.js";
import { Feed, type FeedOptions } from "./feed.js";
import { type PullOptions, pull } from "./pull.js";
import { pathSegment, type ServerOptions, Transport } from "./transport.js";

export class Shardfeed {
  readonly #transport: Transport;

  /** `url` is the server's, and may hold `user:password`. */
  constructor(url: string | URL, options: ServerOptions = {}) {
    this.#transport = new Transport(url, options);
  }

  /** `Doc` is the type of the database's documents. It is not checked. */
  database<Doc = Record<string, unknown>>(name: string): Database<Doc> {
    return new Database(this.#transport, name);
  }
}

export class Database<Doc = Record<string, unknown>> {
  readonly #transport: Transport;
  readonly #consumersPath: string;

  constructor(
    transport: Transport,
    readonly name: string,
  ) {
    this.#transport = transport;
    this.#consumersPath = `${pathSegment(name)}/_consumers`;
  }

  changes(options: FeedOptions = {}): Feed<Doc> {
    return new Feed(this.#transport, this.name, options);
  }

  /** Keeps a local PouchDB at what the user may read. It takes the place of PouchDB's own pull, beside its push. */
  pull(pouch: Pouch, options: PullOptions<Doc> = {}): Promise<void> {
    return pull(this.#transport, this.name, pouch, options);
  }

  consumer(name: string): Consumer<Doc> {
    return new Consumer(this.#transport, this.#consumersPath + pathSegment(name));
  }

  async consumers(): Promise<ConsumerInfo[]> {
    return (await this.#transport.json<{ consumers: ConsumerInfo[] }>("GET", this.#consumersPath)).consumers;
  }
}
