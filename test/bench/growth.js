// Looks for costs that grow faster than the data or the load. Each item gives columns of figures, baseline first.
import { setTimeout as sleep } from "node:timers/promises";
import { checkDocument, checkWritten, jsonOf } from "./checks.js";
import { idOf } from "./documents.js";
import { inParallel } from "./http.js";
import { HEARTBEAT_MS, Listeners } from "./listeners.js";
import { measure, median, Stopwatch } from "./measure.js";
import { memoryOf, sum } from "./proc.js";
import { growthTable, show } from "./report.js";
import { conflicts, histories, tinyConflicts } from "./revisions.js";
import { withShardfeed } from "./servers.js";
import { overload, rebuild } from "./stress.js";
import { feedPass, hearingPass, load, PAGE_ROWS, preparePut, WORKLOADS } from "./workloads.js";

const READS = ["feed", "docs", "pages", "selector", "channel"];
const Q_TURNS = 5;
const CREATING_AT_ONCE = 8;
const QUIET_MS_MAX = 600_000;
/** A node is idle for a moment between two rounds of giving space back. */
const PUT_OFF_MS = 1000;

async function millisecondsOf(pass, db, plan) {
  return (await measure({ unit: "ms", passesMin: 5, begin: () => pass }, db, plan)).figure;
}

async function figuresOf(names, db, plan) {
  const figures = {};
  for (const name of names) {
    const { unit } = WORKLOADS[name];
    const before = memoryOf(db.server.pids());
    const { figure, peak } = await measure(WORKLOADS[name], db, plan);
    db.server.http.close();
    // A channel grows with its database, so only its rate can be compared.
    if (name === "channel") figures["channel, docs/s"] = (db.ledger.count / figure) * 1000;
    else figures[`${name}, ${unit}`] = figure;
    if (name !== "feed" && name !== "docs") continue;
    figures[`${name}: anonymous before, MiB`] = before.anonymous;
    figures[`${name}: peak anonymous, MiB`] = peak.anonymous;
    figures[`${name}: peak RSS, MiB`] = peak.rss;
  }
  return figures;
}

async function loaded(server, count) {
  const db = await server.createDatabase();
  await load(db, 0, count);
  return db;
}

/** One database grows through the sizes, and is there for the rebuild on its way. */
async function sizes(server, plan, { names, report }) {
  // Otherwise the smallest size would pay for the compiler's warming up.
  if (names.includes("sizes")) await loaded(server, plan.documents);
  const db = await server.createDatabase();
  const growTo = (size) => load(db, db.ledger.count, Math.max(plan.count(size), db.ledger.count + 1));
  const columns = {};
  const measureAt = async (size, steps) => {
    if (!names.includes("sizes")) return;
    const { ms, count } = await growTo(size);
    const heading = `${show(db.ledger.count)} documents`;
    const figures = { "bulk, docs/s": (count / ms) * 1000, ...(await figuresOf(READS, db, steps)) };
    for (const [page, since] of Object.entries({ first: 0, last: db.lastPage ?? 0 })) {
      const pass = feedPass(db, `?limit=${PAGE_ROWS}&since=${since}`, { rows: Math.min(PAGE_ROWS, db.ledger.count) });
      figures[`${page} page, ms`] = await millisecondsOf(pass, db, plan);
    }
    columns[heading] = { ...figures, ...(await figuresOf(["puts", "latency"], db, plan)) };
  };
  // By then the code is warm, and a pass takes long.
  const unwarmed = { ...plan, warmMs: 0 };
  try {
    await measureAt(20_000, plan);
    await measureAt(200_000, unwarmed);
    if (names.includes("rebuild")) {
      await growTo(1_000_000);
      report("rebuild", await rebuild(db, plan));
    }
    await measureAt(2_000_000, unwarmed);
  } finally {
    if (Object.keys(columns).length > 0) report("sizes", columns);
  }
}

async function updates(server, plan) {
  const tenth = plan.count(1000);
  const update = async (db, count) => {
    const start = performance.now();
    for (let done = 0; done < count; done++) checkWritten(db.ledger, await server.http.send(preparePut(db, 0)), 0);
    return performance.now() - start;
  };
  await update(await server.createDatabase(), tenth);
  const db = await server.createDatabase();
  const request = server.http.prepare("GET", `${db.path}/${idOf(0)}`);
  const get = async ({ time }) => {
    const [ms, response] = await time(() => server.http.send(request));
    checkDocument(db.ledger, 0, jsonOf(response));
    return { ms, count: 1 };
  };
  const column = async () => ({
    "these updates, ms": await update(db, tenth),
    "then a GET, ms": await millisecondsOf(get, db, plan),
    "then the feed, ms": await millisecondsOf(feedPass(db, "?include_docs=true", { docs: true }), db, plan),
  });
  const first = await column();
  await update(db, 8 * tenth);
  return { [`first ${show(tenth)}`]: first, [`last ${show(tenth)} of ${show(10 * tenth)}`]: await column() };
}

async function replaced(server, plan) {
  const db = await loaded(server, plan.documents);
  const fresh = await figuresOf(READS, db, plan);
  for (let round = 0; round < 9; round++) await load(db, 0, plan.documents);
  return { "written once": fresh, "nine in ten replaced": await figuresOf(READS, db, plan) };
}

/** The two databases take turns, since the machine's speed drifts by more than the difference that is looked for. */
async function q64(server, plan) {
  // Otherwise q=4 would pay for the compiler's warming up.
  await figuresOf(["bulk", ...READS], { server, q: 16 }, plan);
  const sides = [4, 64].map((q) => ({ db: { server, q }, figures: {} }));
  for (const name of Object.keys(WORKLOADS)) {
    for (let turn = 0; turn < plan.count(Q_TURNS); turn++) {
      for (const { db, figures } of sides) {
        const found = Object.entries(await figuresOf([name], db, plan));
        for (const [title, figure] of found) figures[title] = [...(figures[title] ?? []), figure];
      }
    }
  }
  const medians = (figures) => Object.entries(figures).map(([title, all]) => [title, median(all)]);
  return Object.fromEntries(sides.map(({ db, figures }) => [`q=${db.q}`, Object.fromEntries(medians(figures))]));
}

/** The cost of doing nothing for `ms`, and then of a write that `pass` makes. */
async function atRest(db, pass, plan, ms) {
  await db.server.settle(plan.settleMs);
  const { time, cpu } = new Stopwatch(db.server);
  const [waited] = await time(() => sleep(plan.ms(ms)));
  const { rss, anonymous } = memoryOf(db.server.pids());
  return {
    "idle CPU, % of a core": (sum([cpu.coordinator, cpu.nodes]) / waited) * 100_000,
    "RSS, MiB": rss,
    "anonymous, MiB": anonymous,
    "a write to its one listener, ms": await millisecondsOf(pass, db, plan),
  };
}

/** Measures before and after `crowd()`, which gives figures of its own through the function that it resolves with. */
async function beside(server, plan, heading, crowd) {
  const db = await server.createDatabase();
  const pass = hearingPass(db, await new Listeners(db).open(1));
  const none = await atRest(db, pass, plan, HEARTBEAT_MS / 4);
  const more = await crowd();
  return { none, [heading]: { ...(await atRest(db, pass, plan, HEARTBEAT_MS)), ...(await more()) } };
}

function listeners(server, plan) {
  const count = plan.count(10_000);
  return beside(server, plan, `${show(count)} idle listeners`, async () => {
    const db = await server.createDatabase();
    const pass = hearingPass(db, await new Listeners(db).open(count));
    return async () => ({ "a write to the last of them all, ms": await millisecondsOf(pass, db, plan) });
  });
}

function databases(server, plan) {
  const count = plan.count(2000);
  return beside(server, plan, `${show(count)} idle databases`, async () => {
    const start = performance.now();
    const [oldest] = await inParallel({ count, width: CREATING_AT_ONCE }, async () => {
      const db = await server.createDatabase();
      checkWritten(db.ledger, await server.http.send(preparePut(db, 0)), 0);
      return db;
    });
    const seconds = (performance.now() - start) / 1000;
    return async () => {
      const pass = hearingPass(oldest, await new Listeners(oldest).open(1));
      const { ms } = await pass(new Stopwatch(server));
      return { "the first write to the longest idle, ms": ms, "creating them with a document each, s": seconds };
    };
  });
}

/** Deletes `count` databases one after another, and counts the CPU until the server is quiet again. */
async function costOfDeleting(server, plan, count, q, documents) {
  const dbs = await inParallel({ count, width: CREATING_AT_ONCE }, () => server.createDatabase(q));
  for (const db of dbs) await load(db, 0, documents);
  await server.settle(plan.ms(QUIET_MS_MAX));
  const { time, cpu } = new Stopwatch(server);
  let answeredAt;
  await time(async () => {
    for (const { path } of dbs) await server.ask("DELETE", path);
    answeredAt = performance.now();
    await sleep(plan.ms(PUT_OFF_MS));
    await server.settle(plan.ms(QUIET_MS_MAX));
  });
  return {
    "CPU, s": cpu.coordinator + cpu.nodes,
    "seen quiet after the last answer, s": (performance.now() - answeredAt) / 1000,
  };
}

async function deletions(server, plan) {
  const [documents, many] = [plan.count(3000), plan.count(600)];
  return {
    "one of q=4": await costOfDeleting(server, plan, 1, 4, documents),
    [`${show(many)} small ones`]: await costOfDeleting(server, plan, many, 4, 5),
    "one of q=256": await costOfDeleting(server, plan, 1, 256, documents),
  };
}

const ITEMS = {
  updates,
  histories,
  conflicts,
  "tiny-conflicts": tinyConflicts,
  replaced,
  q64,
  deletions,
  listeners,
  databases,
  overload,
};
export const GROWTH_NAMES = ["sizes", "rebuild", ...Object.keys(ITEMS)];

/** Each item has a new cluster, so that its memory and idle CPU are its own. */
export async function growth(options) {
  const { names, fail } = options;
  const plan = { ...options.plan, warmMs: options.plan.warmMs / 2, measureMs: options.plan.measureMs / 2 };
  const items = {};
  const report = (name, columns) => {
    items[name] = columns;
    console.log(`\n${growthTable(name, columns)}`);
  };
  const run = (name, work) => withShardfeed(options, work).catch((error) => fail(name, error));
  const shared = names.filter((name) => !(name in ITEMS));
  if (shared.length > 0) await run(shared.join(" and "), (server) => sizes(server, plan, { names, report }));
  for (const name of names.filter((each) => each in ITEMS)) {
    await run(name, async (server) => report(name, await ITEMS[name](server, plan)));
  }
  return { items };
}
