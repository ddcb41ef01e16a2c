// Random reads of documents, attachments and listings. Each also names the markers that its answer must hold.
import { MARKER_LENGTH } from "./markers.js";
import { channelsOf, markersOf } from "./model.js";
import { DESIGN_ID, FILE_NAMES, IDS } from "./world.js";
import { routeOf } from "./writes.js";

const ACCEPT = ["application/json", "multipart/mixed", "multipart/related"];
const ABSENT = { rev: "1-absent", files: {} };

const pickId = ({ random }) => (random.chance(0.1) ? DESIGN_ID : random.pick(IDS));
const isStranger = ({ model }, user, id) => !user.isAdmin && !model.hasVisited(id, channelsOf(user));

/** A leaf as often as not, and otherwise any revision that the document has had. */
function pickRevision({ random, model }, id) {
  return random.pick(random.chance(0.5) ? model.leaves(id) : model.revisions(id)) ?? ABSENT;
}

/** Those of the revisions that must be readable. A replaced one may have been swept. */
function readableLeaves({ model }, user, revisions) {
  return revisions.filter((each) => each?.id && model.leaves(each.id).includes(each) && model.mayRead(user, each));
}

function liveWinner({ model }, id) {
  return model.winner(id)?.deleted ? undefined : model.winner(id);
}

async function getDocument(world, user) {
  const { random, model } = world;
  const id = pickId(world);
  const [one, other] = [pickRevision(world, id), pickRevision(world, id)];
  const [choice, named] = random.pick([
    [{}, [liveWinner(world, id)]],
    [{ rev: one.rev }, [one]],
    [{ rev: one.rev }, [one]],
    [{ open_revs: "all" }, model.leaves(id)],
    [{ open_revs: JSON.stringify([one.rev, other.rev]) }, [one, other]],
  ]);
  const flags = ["latest", "revs", "revs_info", "conflicts", "deleted_conflicts", "meta", "deleted", "attachments"];
  const query = {
    ...choice,
    ...Object.fromEntries(world.some(flags, 0.3).map((flag) => [flag, true])),
    ...world.options({ atts_since: ["[]", JSON.stringify([other.rev])] }),
  };
  const headers = {
    ...world.options({ accept: ACCEPT }, 0.6),
    ...world.options({ "if-none-match": `"${one.rev}"` }, 0.1),
  };
  const head = random.chance(0.05);
  const [operation, at] = routeOf("GET", id);
  const required = head || headers["if-none-match"] ? [] : readableLeaves(world, user, named).flatMap(markersOf);
  const { status, body } = await world.read(user, operation, { at, query, headers, head }, required);
  if (choice.open_revs) return;
  if (isStranger(world, user, id))
    world.check(status === 404 && (head || body.reason === "missing"), "It must be missing");
  else if (!choice.rev && !query.deleted && readableLeaves(world, user, named).length === 0)
    world.check(status === 404, "It must not be found");
}

async function getAttachment(world, user) {
  const { random } = world;
  const id = pickId(world);
  const revision = random.chance(0.7) ? pickRevision(world, id) : undefined;
  const name = random.pick(FILE_NAMES);
  const query = { ...(revision && { rev: revision.rev }), ...world.options({ latest: true, deleted: true }, 0.2) };
  const [from, length] = [random.below(MARKER_LENGTH), 2 * MARKER_LENGTH];
  const range = [`bytes=${from}-${from + length}`, `bytes=-${length}`, `bytes=0-${length},60-`];
  const headers = { ...world.options({ range }, 0.5), ...world.options({ "if-none-match": "*" }, 0.1) };
  const required = readableLeaves(world, user, [revision ?? liveWinner(world, id)]).flatMap(
    ({ files }) => files[name] ?? [],
  );
  const [operation, at] = routeOf("GET", id, name);
  const { status } = await world.read(user, operation, { at, query, headers, head: random.chance(0.1) }, required);
  if (isStranger(world, user, id)) world.check(status === 404, "The attachment must not be found");
}

async function bulkGet(world, user) {
  const { random, model } = world;
  const asked = world.some([...IDS, DESIGN_ID]).map((id) => [id, random.chance(0.7) && pickRevision(world, id)]);
  const docs = asked.map(([id, revision]) => ({
    id,
    ...(revision && { rev: revision.rev }),
    ...(random.chance(0.3) && { atts_since: [pickRevision(world, id).rev] }),
  }));
  const query = world.options({ latest: true, revs: true, attachments: [true, false] }, 0.5);
  const named = asked.flatMap(([id, revision]) => revision || model.leaves(id));
  const request = { query, body: { docs }, headers: world.options({ accept: ACCEPT }, 0.6) };
  await world.read(user, "POST /{db}/_bulk_get", request, readableLeaves(world, user, named).flatMap(markersOf));
}

async function diffRevisions(world, user) {
  const { random, model } = world;
  const asked = Object.fromEntries(IDS.map((id) => [id, [pickRevision(world, id).rev, "999-new"]]));
  const route = random.pick(["_revs_diff", "_missing_revs"]);
  const { body } = await world.read(user, `POST /{db}/${route}`, { body: asked });
  for (const id of IDS) {
    const { missing, possible_ancestors: ancestors } = body.missing_revs
      ? { missing: body.missing_revs[id] }
      : body[id];
    if (isStranger(world, user, id)) world.check(missing.length === 2 && !ancestors, `${id} must seem to be absent`);
    else if (readableLeaves(world, user, model.leaves(id)).length > 0)
      world.check(missing.length === 1, `${id} is there`);
  }
}

async function list(world, user) {
  const { random, model } = world;
  const route = random.pick(["_all_docs", "_all_docs", "_design_docs"]);
  const keys = random.chance(0.4) ? world.some([...IDS, DESIGN_ID], 0.7) : undefined;
  const flags = { include_docs: true, attachments: true, conflicts: true, update_seq: true, descending: true };
  const options = { ...world.options(flags, 0.6), ...world.options({ limit: [0, 1, 3], skip: [1, 2] }, 0.15), keys };
  const [low, high] = !keys && random.chance(0.4) ? [random.pick(IDS), random.pick(IDS)].sort() : [];
  [options.startkey, options.endkey] = options.descending ? [high, low] : [low, high];
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  const [method, request] = random.chance(0.5)
    ? ["POST", { body: Object.fromEntries(given) }]
    : ["GET", { query: given.map(([name, value]) => [name, JSON.stringify(value)]) }];
  const answer = await world.read(user, `${method} /{db}/${route}`, request);

  const isAsked = ({ id }) =>
    (route === "_all_docs" || id === DESIGN_ID) && (keys?.includes(id) ?? (!low || (low <= id && id <= high)));
  const wanted = model.winners(user).filter(isAsked);
  const rows = answer.body.rows.filter(({ id }) => id && !user.isAdmin && !id.startsWith("_design/"));
  for (const { id, value } of rows) {
    const isDue = value.deleted ? !isStranger(world, user, id) : wanted.some((each) => each.id === id);
    world.check(isDue, `${id} must not be listed`);
  }
  if ("limit" in options || "skip" in options) return;
  for (const { rev } of wanted) world.check(answer.text.includes(rev), `${rev} must be listed`);
  if (options.include_docs) world.checkMarkers(user, answer, wanted.flatMap(markersOf));
}

async function describeChannel(world, user) {
  const channel = world.pickChannel();
  const { status } = await world.read(user, "GET /{db}/_channels/{channel}", { at: { channel } });
  world.check((status === 200) === (!!user.isAdmin || channelsOf(user).includes(channel)), "The status is wrong");
}

export const READS = [
  [8, getDocument],
  [4, getAttachment],
  [2, bulkGet],
  [1, diffRevisions],
  [4, list],
  [1, describeChannel],
];
