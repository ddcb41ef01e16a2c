// Random feeds of every kind and filter, consumers, and feeds that stay open while documents and roles change.
import { channelsOf, markersOf } from "./model.js";
import { IDS } from "./world.js";

const TIMEOUT_MS = 1;

/** The rows and the closing members of a feed of any kind. An event stream has no closing members. */
function parseFeed({ body, text }) {
  if (body?.results) return { rows: body.results, end: body };
  const lines = text.match(/{.*}/g)?.map((line) => JSON.parse(line)) ?? [];
  return { rows: lines.filter(({ id }) => id), end: lines.find((line) => "last_seq" in line) };
}

/** A filter's query and body, which winners it must pass, and for a probe the marker that it asks about. */
function pickFilter(world) {
  const { random, model } = world;
  const id = random.pick(IDS);
  const target = random.pick(random.chance(0.7) ? model.leaves(id) : model.revisions(id));
  const probed = target?.marker ?? "none";
  const ids = world.some(IDS);
  const channels = [world.pickChannel(), world.pickChannel(), world.pickChannel()];
  const inChannels = (winner, user) =>
    winner.channels.some((name) => channels.includes(name) && (user.isAdmin || channelsOf(user).includes(name)));
  const byId = (winner) => ids.includes(winner.id);
  const probe = { probed, passes: ({ marker }) => marker === probed };
  const fields = ["secret", "_attachments"];
  return random.pick([
    {},
    {},
    { query: { channels: "*" } },
    { query: { channels: channels.join() }, passes: inChannels },
    { query: { filter: "sync_gateway/bychannel" }, body: { channels }, passes: inChannels },
    { query: { filter: "_doc_ids", doc_ids: JSON.stringify(ids) }, passes: byId },
    { query: { filter: "_doc_ids" }, body: { doc_ids: ids }, passes: byId },
    { query: { filter: "_design" }, passes: () => false },
    { query: { filter: "_selector" }, body: { selector: { _id: { $in: ids } }, fields }, passes: byId },
    { query: { filter: "_selector" }, body: { selector: { secret: probed } }, ...probe },
    {
      query: { filter: "_selector" },
      body: { selector: { _id: id, secret: { $regex: probed } } },
      probed,
      passes: () => false,
    },
    { query: { filter: "app/all" } },
    { query: { filter: "app/probe", marker: probed }, ...probe },
    { query: { filter: "app/quote", rev: target?.rev }, mayFail: true },
  ]);
}

function pickOptions(world, user, filter) {
  const { random } = world;
  // A filter's error breaks the connection of a longpoll, and its message would be lost.
  const feed = random.pick(
    filter.mayFail ? ["normal", "continuous"] : ["normal", "normal", "longpoll", "continuous", "eventsource"],
  );
  const isStream = feed === "continuous" || feed === "eventsource";
  const since = [...user.tokens.slice(-4), ...world.pickUser().tokens.slice(-1), "now", "2001-01-01T00:00:00Z"];
  return {
    feed,
    timeout: TIMEOUT_MS,
    ...world.options({ include_docs: true, style: "all_docs" }, 0.7),
    ...world.options({ attachments: true, conflicts: true, revocations: true, since }, 0.4),
    ...world.options({ active_only: true, backfill: true, seq_interval: 3, descending: true }, 0.15),
    ...world.options(
      { limit: [0, 1, 4], ranges: ["0", "1"], durable: true, ...(isStream && { snapshots: true }) },
      0.1,
    ),
    ...filter.query,
  };
}

async function readFeed(world, user) {
  const { model } = world;
  const filter = pickFilter(world);
  const query = pickOptions(world, user, filter);
  const operation = `${filter.body ? "POST" : "GET"} /{db}/_changes`;
  let answer;
  try {
    answer = await world.read(user, operation, { query, body: filter.body });
  } catch (error) {
    // A filter's error also breaks the connection if rows have been sent.
    if (filter.mayFail && error.code === "ECONNRESET") return;
    throw error;
  }
  if (filter.mayFail && answer.text.includes("script_error")) return;
  world.check(answer.status === 200, "The feed was refused");
  const { rows, end } = parseFeed(answer);
  user.tokens.push(...world.some([rows[0]?.seq, end?.last_seq].filter(Boolean)));
  for (const { id, revoked } of user.isAdmin ? [] : rows) {
    world.check(model.hasVisited(id, revoked ? user.had : channelsOf(user)), `${id} must have no row`);
    if (filter.probed && !revoked) world.check(model.maySee(user, filter.probed), `The filter saw ${filter.probed}`);
  }

  const isPartial = ["since", "limit", "ranges", "durable"].some((name) => name in query);
  if (isPartial || filter.mayFail || end?.pending !== 0) return;
  const wanted = model.winners(user).filter((each) => IDS.includes(each.id) && (filter.passes?.(each, user) ?? true));
  for (const { id } of wanted)
    world.check(
      rows.some((row) => row.id === id),
      `${id} must have a row`,
    );
  if (query.include_docs) world.checkMarkers(user, answer, wanted.flatMap(markersOf));
}

/** A consumer's rows are of the whole database, so only an admin may take them. */
async function takeBatch(world, user) {
  const { http, path } = world.db;
  const name = `c${world.random.hex(4)}`;
  const id = world.random.pick(IDS);
  await http.put(`${path}/_consumers/${name}`, { since: 0, include_docs: true, hold: 0, selector: { _id: id } });
  const required = user.isAdmin ? world.model.winners(user).filter((each) => each.id === id) : [];
  await world.read(user, "POST /{db}/_consumers/{name}/_take", { at: { name }, body: {} }, required.flatMap(markersOf));
  await http.delete(`${path}/_consumers/${name}`);
}

export const FEED_READS = [
  [12, readFeed],
  [0.5, takeBatch],
];

/** A feed that is open for a whole round. It may hold only what its user could read at some time during that. */
export class OpenFeed {
  #text = "";
  #everVisible = new Set();

  constructor(world, user) {
    this.world = world;
    this.user = user;
  }

  async open() {
    const feed = this.world.random.pick(["continuous", "eventsource"]);
    const flags = { include_docs: true, attachments: true, conflicts: true, style: "all_docs", heartbeat: 1000 };
    const query = { feed, ...flags, ...this.world.options({ revocations: true, heartbeat_seq: true }, 0.5) };
    this.response = await this.user.http.open("GET", `${this.world.db.path}/_changes`, { query });
    this.response.setEncoding("utf8").on("data", (text) => {
      this.#text += text;
    });
  }

  /** Call after each write and each change of roles. */
  noteChange() {
    for (const marker of this.world.model.visibleMarkers(this.user)) this.#everVisible.add(marker);
  }

  leaked() {
    return [...this.world.markers.findIn(this.#text)].filter((marker) => !this.#everVisible.has(marker));
  }

  /** The markers of the user's documents that have yet to arrive. */
  awaited() {
    const seen = this.world.markers.findIn(this.#text);
    const winners = this.world.model.winners(this.user).filter(({ id }) => IDS.includes(id));
    return winners.flatMap(markersOf).filter((marker) => !seen.has(marker));
  }

  close() {
    this.response?.destroy();
  }
}
