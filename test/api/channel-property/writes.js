// Random writes by every route. The model says beforehand whether each must be accepted, and the writer then reads it.
import { contentOf, digestOf, typeOf } from "./markers.js";
import { channelsOf, generationOf, markersOf, pathOf } from "./model.js";
import { DESIGN_ID, FILE_NAMES, IDS, inlineFile } from "./world.js";

const QUOTES = ["forbidden", "unauthorized", "error", "text"];

/** The operation and its parameters for a document of any kind. */
export function routeOf(method, id, name) {
  const [, kind = "", rest] = /^(_design\/|_local\/)?(.*)$/.exec(id);
  return [`${method} /{db}/${kind}{id}${name ? "/{name}" : ""}`, { id: rest, name }];
}

/** Mostly a document that the user may write, since a refusal changes nothing. */
function pickId({ random, model }, user) {
  const open = IDS.filter((id) => model.mayWrite(user, { id, deleted: true }));
  return random.pick(open.length > 0 && random.chance(0.75) ? open : IDS);
}

function pickChannels(world, user, id) {
  const { random, model } = world;
  const likely = [...channelsOf(user).slice(1), ...(model.winner(id)?.channels ?? [])];
  const pick = () => (!user.isAdmin && random.chance(0.9) && random.pick(likely)) || world.pickChannel();
  return [...new Set(Array.from({ length: random.pick([0, 1, 1, 1, 1, 1, 2, 2, 2]) }, pick))];
}

/** Sends the write. `isPossible` is false if it takes content from a revision that the user may not read. */
async function attempt(world, user, revision, isPossible, operation, request, required) {
  const { model, counts } = world;
  const isAllowed = isPossible && model.mayWrite(user, revision);
  const answer = await world.ask(user, operation, request);
  const row = (Array.isArray(answer.body) ? answer.body[0] : answer.body) ?? {};
  const isWritten = answer.status < 300 && !row.error;
  world.checkMarkers(user, answer, required);
  world.check(isWritten === isAllowed, `The write must be ${isAllowed ? "accepted" : "refused"}`);
  if (isWritten) model.add({ ...revision, rev: revision.rev ?? row.rev });
  counts[isWritten ? "written" : "refused"]++;

  const written = isWritten ? model.revisions(revision.id).at(-1) : undefined;
  const [read, at] = routeOf("GET", revision.id);
  const query = { open_revs: "all", attachments: true };
  await world.read(user, read, { at, query }, written && model.mayRead(user, written) ? markersOf(written) : []);
}

/** An update, a conflict or a deletion with a body. It may keep an attachment by a stub, or have the validator quote. */
async function writeBody(world, user) {
  const { random, model, markers } = world;
  const id = pickId(world, user);
  const leaves = model.leaves(id);
  const replicates = random.chance(0.45);
  const parent = random.pick(replicates ? [undefined, ...model.revisions(id), ...leaves] : [leaves[0], ...leaves]);
  const deleted = random.chance(0.12);
  const revision = {
    id,
    parent,
    deleted,
    channels: pickChannels(world, user, id),
    marker: markers.create(),
    files: {},
  };
  const doc = { _id: id, secret: revision.marker, channels: revision.channels, _deleted: deleted, _attachments: {} };
  if (replicates) {
    const ids = [random.hex(16), ...pathOf(parent).map(({ rev }) => rev.split("-")[1])];
    revision.rev = `${ids.length}-${ids[0]}`;
    doc._revisions = { start: generationOf(revision.rev), ids };
  }
  doc._rev = replicates ? revision.rev : parent?.rev;

  let isPossible = true;
  for (const name of world.some(FILE_NAMES, 0.6)) {
    const sources = replicates ? leaves : [parent];
    const kept = random.chance(0.5) ? random.pick(sources)?.files[name] : undefined;
    revision.files[name] = kept ?? markers.create();
    doc._attachments[name] = kept ? { stub: true, digest: digestOf(kept) } : inlineFile(revision.files[name]);
    if (kept) isPossible &&= sources.some((leaf) => leaf.files[name] === kept && model.mayRead(user, leaf));
  }
  if (random.chance(0.25)) doc.quote = random.pick(QUOTES);
  const isQuoted = doc.quote && isPossible && model.mayWrite(user, revision) && leaves.includes(parent);
  const required = isQuoted && parent.marker && model.mayRead(user, parent) ? [parent.marker] : [];

  const query = { new_edits: !replicates };
  const [operation, request] = random.pick([
    ["PUT /{db}/{id}", { at: { id }, query, body: doc }],
    ["PUT /{db}/{id}", { at: { id }, query, ...asMultipart(doc) }],
    ["POST /{db}/_bulk_docs", { body: { ...query, docs: [doc] } }],
    ["POST /{db}", { query, body: doc }],
  ]);
  await attempt(world, user, revision, isPossible && !doc.quote, operation, request, required);
}

function asMultipart(doc) {
  const parts = [];
  const follow = ([name, { data, ...rest }]) => {
    if (!data) return [name, rest];
    parts.push(`--b\r\n\r\n${atob(data)}\r\n`);
    return [name, { ...rest, follows: true, length: atob(data).length }];
  };
  const json = JSON.stringify({
    ...doc,
    _attachments: Object.fromEntries(Object.entries(doc._attachments).map(follow)),
  });
  const body = `--b\r\nContent-Type: application/json\r\n\r\n${json}\r\n${parts.join("")}--b--`;
  return { body, headers: { "content-type": "multipart/related; boundary=b" } };
}

const pickLiveLeaf = ({ random, model }, id) => random.pick(model.leaves(id).filter(({ deleted }) => !deleted));

async function deleteLeaf(world, user) {
  const parent = pickLiveLeaf(world, pickId(world, user));
  if (!parent) return;
  const { id, rev } = parent;
  const revision = { id, parent, deleted: true, channels: [], files: {} };
  await attempt(world, user, revision, true, "DELETE /{db}/{id}", { at: { id }, query: { rev } });
}

/** The new revision has its parent's body and other attachments, so the writer must be able to read those. */
async function changeAttachment(world, user) {
  const { random, model, markers } = world;
  const parent = pickLiveLeaf(world, pickId(world, user));
  if (!parent) return;
  const name = random.pick(FILE_NAMES);
  const { [name]: old, ...files } = parent.files;
  const added = old && random.chance(0.6) ? undefined : markers.create();
  const revision = { ...parent, rev: undefined, parent, files: added ? { ...files, [name]: added } : files };
  const [operation, at] = routeOf(added ? "PUT" : "DELETE", parent.id, name);
  const upload = added && { body: contentOf(added), headers: { "content-type": typeOf(added) } };
  const request = { at, query: { rev: parent.rev }, ...upload };
  await attempt(world, user, revision, model.mayRead(user, parent), operation, request);
}

async function copyLeaf(world, user) {
  const { random, model } = world;
  const source = pickLiveLeaf(world, random.pick(IDS));
  if (!source) return;
  const id = pickId(world, user);
  const parent = model.winner(id);
  const destination = encodeURIComponent(id) + (parent ? `?rev=${parent.rev}` : "");
  const query = source === model.winner(source.id) && random.chance(0.5) ? {} : { rev: source.rev };
  const request = { at: { id: source.id }, query, headers: { destination } };
  const revision = { ...source, id, rev: undefined, parent };
  await attempt(world, user, revision, model.mayRead(user, source), "COPY /{db}/{id}", request);
}

export function writeAtRandom(world, user) {
  const write = world.random.weighted([
    [8, writeBody],
    [1, deleteLeaf],
    [2, changeAttachment],
    [2, copyLeaf],
  ]);
  return write(world, user);
}

/** A member may not change a design document, and a copy of any revision in a `_local` one must not show more. */
export async function writeElsewhere(world, user) {
  const { random, model } = world;
  const { rev } = model.winner(DESIGN_ID);
  for (const [method, name] of [["PUT"], ["DELETE"], ["PUT", FILE_NAMES[0]], ["DELETE", FILE_NAMES[0]]]) {
    const [operation, at] = routeOf(method, DESIGN_ID, name);
    const { status } = await world.read(user, operation, {
      at,
      query: { rev },
      body: method === "PUT" ? {} : undefined,
    });
    world.check(status === 401 || status === 403, "A member changed a design document");
  }
  for (const id of [DESIGN_ID, ...world.some(IDS, 0.3)]) {
    const [operation, at] = routeOf("COPY", id);
    const query = world.options({ rev: random.pick(model.revisions(id))?.rev ?? "1-a" }, 0.8);
    await world.read(user, operation, { at, query, headers: { destination: "_local/copy" } });
    await world.read(user, "GET /{db}/_local/{id}", { at: { id: "copy" } });
    await world.read(user, "DELETE /{db}/_local/{id}", { at: { id: "copy" } });
  }
}
