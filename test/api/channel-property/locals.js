// Each user's `_local` documents must behave as if no one else had any.

/** The later ones would name another user's document if the user's name and the id were simply joined. */
const NAMES = ["mark", "x/mark", "user:ann/mark", "../user:ann/mark"];

export async function useLocals(world, user) {
  const { random, model, markers } = world;
  const { locals } = user;
  // An admin sees where the members' documents are stored, and could overwrite them.
  const names = user.isAdmin ? NAMES.slice(0, 2) : NAMES;
  const [id, other] = [random.pick(names), random.pick(names)];
  const marker = markers.create();
  const doc = { _id: `_local/${id}`, secret: marker };
  model.addLocal(user, marker);
  if (random.chance(0.5)) await world.read(user, "PUT /{db}/_local/{id}", { at: { id }, body: doc });
  else await world.read(user, "POST /{db}/_bulk_docs", { body: { docs: [doc] } });
  locals.set(id, marker);

  const source = random.pick(names);
  const headers = { destination: `_local/${encodeURIComponent(other)}` };
  await world.read(user, "COPY /{db}/_local/{id}", { at: { id: source }, headers });
  if (locals.has(source)) locals.set(other, locals.get(source));
  for (const gone of world.some(names, 0.15)) {
    const { status } = await world.read(user, "DELETE /{db}/_local/{id}", { at: { id: gone } });
    world.check(status === (locals.delete(gone) ? 200 : 404), "The deletion has the wrong status");
  }

  const all = [...locals.values()];
  const keys = names.map((name) => `_local/${name}`);
  await world.read(user, "GET /{db}/_local/{id}", { at: { id: other } }, locals.has(other) ? [locals.get(other)] : []);
  const bounds = world.options({ startkey: ['"_local/"', '"A"'], endkey: ['"_local/~"', '"z"'] });
  const query = { include_docs: true, ...(random.chance(0.3) ? { descending: true } : bounds) };
  const { body } = await world.read(user, "GET /{db}/_local_docs", { query }, all);
  world.check(user.isAdmin || body.rows.length === locals.size, "The listing has rows of others");
  await world.read(user, "POST /{db}/_local_docs", { body: { keys, include_docs: true } }, all);
  await world.read(user, "POST /{db}/_bulk_get", { body: { docs: keys.map((key) => ({ id: key })) } });
}
