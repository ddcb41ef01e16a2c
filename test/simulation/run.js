import { identityOf, rangeOf } from "@shardfeed/core";
import { Faults } from "./faults.js";
import {
  checkCounts,
  checkDropped,
  checkFailoverLogs,
  checkIndexIsTidy,
  checkNothingLost,
  describeCopies,
  finalState,
  hasConverged,
} from "./final-checks.js";
import { CHANNELS, Interest } from "./interest.js";
import { Operator } from "./operator.js";
import { Oracle } from "./oracle.js";
import { Reader } from "./reader.js";
import { Violation, World } from "./world.js";
import { Writers } from "./writers.js";

const NAME = "db";
const STEPS = 75;
const CONVERGE_TIMEOUT_MS = 20_000;
const PAGES_MAX = 300;

/** Runs one seed. Resolves to `{ failure, fingerprint, counts, peaks }`; `print` gets a line for each thing that happens. */
export async function simulate(seed, print) {
  const run = new Run(new World(seed, print));
  const { world } = run;
  let finished = false;
  void world.spawn(run.play()).then(() => {
    finished = true;
  });
  await world.spawn(world.scheduler.runUntil(() => finished || world.failure));
  return { failure: world.failure, fingerprint: world.fingerprint, counts: run.counts, peaks: run.peaks };
}

/** Each seed has its own mix of faults, so that no kind is always drowned out by another. */
function chooseShape(random) {
  const n = random.pick([1, 2, 3, 3, 3, 3, 5]);
  const odds = { crash: 0.8, network: 0.6, disk: 0.55, trim: 0.4, recreate: 0.1, move: 0.3 };
  const kinds = Object.keys(odds).filter((kind) => random.chance(odds[kind]));
  if (kinds.includes("disk") && random.chance(0.25)) kinds.push("disaster");
  const nodes = n + (kinds.includes("move") ? 1 + random.below(n < 5 ? 2 : 1) : Number(n < 5 && random.chance(0.15)));
  return {
    n,
    nodes,
    q: random.pick([1, 1, 2]),
    coordinators: random.pick([1, 2]),
    documents: 2 + random.below(10),
    kinds,
  };
}

class Run {
  oracle = new Oracle();
  counts = {};
  peaks = {};
  dropped = [];
  recreating = false;
  #db;
  writers;
  #tasks = new Set();

  constructor(world) {
    this.world = world;
    this.shape = chooseShape(world.random);
    this.faults = new Faults(this);
    this.operator = new Operator(this);
    this.readers = ["r1", "r2", "r3"].map((name) => new Reader(this, name));
    world.onWritten = (node, changes) => {
      try {
        this.oracle.observe(node, changes);
      } catch (error) {
        world.failure ??= error;
      }
    };
  }

  /** The database's latest record. */
  get db() {
    const latest = this.world.catalog?.databases.get(NAME);
    if (latest && latest.uuid === this.#db?.uuid && latest.version > this.#db.version) {
      if (`${latest.placement}` !== `${this.#db.placement}`) this.count("moves");
      this.#db = latest;
    }
    return this.#db;
  }

  isCurrent(db) {
    return db?.uuid === this.#db?.uuid;
  }

  count(name) {
    this.counts[name] = (this.counts[name] ?? 0) + 1;
  }

  peak(name, value) {
    this.peaks[name] = Math.max(this.peaks[name] ?? 0, value);
  }

  isOf(token, db) {
    return token.identity === identityOf(db.uuid);
  }

  /** Asks any coordinator. Resolves to undefined if the request fails in a way that the faults excuse. */
  async request(label, ask, { mayFail = false } = {}) {
    const { world, db, recreating } = this;
    const { name, life, service } = world.random.pick(world.coordinators);
    if (!service) return undefined;
    const begunAt = world.scheduler.now;
    world.note(`${label} (${name})`);
    try {
      return await life.call(ask(service, life));
    } catch (error) {
      if (!["died", "service_unavailable", "not_found"].includes(error.code)) throw error;
      world.note(`  ${label} fails: ${error.message}`);
      this.count("failed requests");
      const excused =
        mayFail || recreating || this.recreating || !this.isCurrent(db) || !this.faults.calmSince(begunAt);
      if (!excused) throw new Violation("a request failed although a majority was up", error.message);
      return undefined;
    }
  }

  async play() {
    const { world, shape } = this;
    const { random, scheduler } = world;
    world.note(JSON.stringify(shape));
    for (let i = 1; i <= shape.nodes; i++) world.nodes.set(`n${i}`, { name: `n${i}`, disk: new Map() });
    for (let i = 1; i <= shape.coordinators; i++) world.coordinators.push({ name: `c${i}` });
    for (const node of world.nodes.values()) world.startNode(node);
    await Promise.all(world.coordinators.map((coordinator) => world.startCoordinator(coordinator)));
    await scheduler.sleep(600);
    await this.#create();

    for (let step = 0; step < STEPS; step++) {
      await random.weighted([...this.#clientChoices(), ...this.faults.choices()])();
      await scheduler.sleep(
        random.next() *
          random.weighted([
            [10, 3],
            [8, 40],
            [2, 400],
            [0.3, 2500],
          ]),
      );
    }
    await this.#finish();
  }

  #clientChoices() {
    const { random, scheduler } = this.world;
    const { kinds } = this.shape;
    const reader = random.pick(this.readers.filter(({ busy }) => !busy));
    const start = (task) => () => this.#start(task());
    const limit = random.pick([0, 1, 1, 2, 3, 5, Number.POSITIVE_INFINITY]);
    return [
      [30, start(() => this.writers.edit())],
      [reader ? 25 : 0, start(() => reader.page(limit, random.chance(0.2) ? 1 + random.below(3) : undefined))],
      [reader ? 2 : 0, start(() => reader.listen(scheduler.sleep(random.below(1500))))],
      [reader ? 2 : 0, () => reader.startAgain()],
      [kinds.includes("trim") ? 5 : 0, start(() => this.writers.trim())],
      [kinds.includes("recreate") && !this.recreating ? 1 : 0, start(() => this.#recreate())],
      [this.faults.unrepaired.size > 0 || kinds.includes("trim") ? 2 : 0, () => this.#repair(false)],
      [kinds.includes("move") ? 4 : 0, start(() => this.operator.act())],
      [1, () => this.lull()],
    ];
  }

  #start(task) {
    const running = this.world.spawn(task).then(() => this.#tasks.delete(running));
    this.#tasks.add(running);
  }

  /** Lets things settle as they are, with some nodes perhaps down, and then expects the best. */
  async lull() {
    await this.world.scheduler.sleep(2700);
    for (const reader of this.readers) if (!reader.busy) this.#start(reader.page(2));
    this.#start(this.writers.edit());
    await Promise.all(this.#tasks);
  }

  async #insist(label, ask) {
    for (let tries = 0; tries < 500; tries++) {
      const answer = await this.request(label, ask, { mayFail: true });
      if (answer !== undefined) return answer;
      await this.world.scheduler.sleep(200);
    }
    throw new Violation("a lasting 503", label);
  }

  async #create() {
    const { q, n } = this.shape;
    const ignoreExisting = (error) => (error.code === "file_exists" ? undefined : Promise.reject(error));
    this.#db = await this.#insist("create", ({ databases }) =>
      databases
        .create(NAME, { q, n })
        .catch(ignoreExisting)
        .then(() => databases.get(NAME)),
    );
    this.writers = new Writers(this, this.db);
  }

  async #recreate() {
    const { db, faults, world } = this;
    // Only a catalog that knows the database can delete it.
    if ((await this.request("look up", ({ databases }) => databases.get(NAME)))?.uuid !== db.uuid || this.recreating)
      return;
    this.recreating = true;
    faults.happened("the database is deleted and created again");
    const isGone = (error) => (error.code === "not_found" ? true : Promise.reject(error));
    await this.#insist("delete", ({ databases }) => databases.drop(NAME).then(() => true, isGone));
    this.dropped.push(db);
    await Promise.race([this.#create(), world.scheduler.sleep(3000).then(() => faults.healAll())]);
    while (this.isCurrent(db)) await world.scheduler.sleep(100);
    for (const node of world.nodes.values()) faults.unrepaired.add(node);
    faults.happened("the database exists again");
    this.recreating = false;
  }

  async #repair(tidy) {
    const { faults, world } = this;
    faults.healAll();
    const deadline = world.scheduler.now + CONVERGE_TIMEOUT_MS;
    while (this.recreating || !this.operator.isDone || !hasConverged(this, tidy)) {
      if (world.scheduler.now > deadline) throw new Violation("copies do not converge", describeCopies(this));
      await world.scheduler.sleep(100);
    }
    if (faults.unrepaired.size > 0) faults.happened("every node is repaired");
    faults.unrepaired.clear();
  }

  async #finish() {
    const { world } = this;
    const { scheduler, random } = world;
    this.faults.healAll();
    await Promise.all(this.#tasks);

    // One reader only listens from here on: it must come to the final state without asking.
    const [listener, ...pagers] = this.readers;
    let stop;
    const stopped = new Promise((resolve) => {
      stop = resolve;
    });
    const listening = world.spawn(this.#retry(() => listener.listen(stopped)));
    await this.#repair(true);
    await scheduler.sleep(1100);
    const lastIds = [...new Map(this.writers.ids.map((id) => [rangeOf(id, this.db.q), id])).values()];
    // A coordinator that has lost its catalog refuses at once, until it has reached a node.
    await this.#retry(async () => (await this.writers.edit(lastIds)) || scheduler.sleep(100).then(() => false));
    await this.#repair(true);
    await scheduler.sleep(600);

    const truth = finalState(this);
    checkNothingLost(this, truth);
    listener.mirror.checkFinal(truth);
    stop();
    await listening;
    const newcomers = [undefined, ...CHANNELS].map(
      (name) => new Reader(this, `new ${name ?? "*"}`, new Interest({ channels: name && [name] })),
    );
    for (const reader of [...pagers, ...newcomers]) {
      await this.#retry(() => reader.page(2 + random.below(8)));
      reader.mirror.checkFinal(truth);
      const longest = Math.max(...reader.token.ranges.map(({ place }) => Object.keys(place.clock).length));
      if (longest > 1) throw new Violation("a token did not shrink", `${longest} positions`);
    }
    checkCounts(await this.#insist("info", ({ inspector }) => inspector.info(this.db)), truth);
    checkIndexIsTidy(this);
    this.operator.check();
    checkFailoverLogs(this);
    checkDropped(this);
  }

  /** Repeats until the attempt says that it is done. Only the first few may fail outright. */
  async #retry(attempt) {
    for (let tries = 0, failures = 0; tries < PAGES_MAX; tries++) {
      const done = await attempt();
      if (done) return;
      if (done !== undefined) continue;
      if (++failures > 2) throw new Violation("a lasting 503");
      await this.world.scheduler.sleep(1500);
    }
    throw new Violation("a feed never ends");
  }
}
