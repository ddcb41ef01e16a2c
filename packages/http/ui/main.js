// The page's entry point. It signs in, chooses a database, and polls the cluster.
import { errorText, pause, request } from "./api.js";
import { DatabaseView } from "./database.js";
import { byId, html, redraw, setText } from "./dom.js";

const PAUSE_MS_MIN = 500;
/** Polling many ranges is expensive, so the page pauses this many times as long as the last poll took. */
const PAUSE_FACTOR = 3;
const PAUSE_MS_MAX = 3000;
const DATABASES_MAX = 1000;

let view;

function show(screen) {
  for (const id of ["sign-in", "empty", "database"]) byId(id).hidden = id !== screen;
  byId("chooser").hidden = screen !== "database";
}

function drawNodes({ cluster_nodes: members, all_nodes: live }) {
  const itemOf = (node) =>
    live.includes(node) ? html("li", { class: "good" }, `✓ ${node}`) : html("li", { class: "bad" }, `✕ ${node} down`);
  redraw(byId("nodes"), [members, live], () => members.map(itemOf));
}

/** The database that the URL names, or the one already shown, or else the first that is not a system database. */
function choose(names) {
  const wanted = new URLSearchParams(location.search).get("db") || view?.name;
  return wanted ?? names.find((name) => !name.startsWith("_")) ?? names[0];
}

async function poll() {
  const [membership, names] = await Promise.all([request("/_membership"), request(`/_all_dbs?limit=${DATABASES_MAX}`)]);
  drawNodes(membership);
  const name = choose(names);
  if (name === undefined) return show("empty");
  const options = [...new Set([...names, name])];
  redraw(byId("databases"), [options, name], () => options.map((each) => new Option(each, each, false, each === name)));
  byId("chooser").hidden = false;
  view ??= new DatabaseView(name);
  try {
    await view.refresh(membership.cluster_nodes);
    show("database");
  } catch (error) {
    if (error.status !== 404) throw error;
    // The view is discarded, because a database that is later created under the same name is a different one.
    view.close();
    view = undefined;
    byId("database").hidden = true;
    throw error;
  }
}

async function pollForever() {
  for (;;) {
    const began = performance.now();
    let problem = "";
    try {
      await poll();
    } catch (error) {
      // The session has ended. Reloading shows the sign-in form, and clears the data that the session could see.
      if (error.status === 401) return location.reload();
      problem = `✕ ${errorText(error)} Trying again.`;
    }
    setText(byId("problem"), problem);
    document.body.classList.toggle("stale", problem !== "");
    await pause(Math.min(PAUSE_MS_MAX, Math.max(PAUSE_MS_MIN, (performance.now() - began) * PAUSE_FACTOR)));
  }
}

function showError(error) {
  setText(byId("problem"), `✕ ${errorText(error)}`);
}

async function start() {
  const { userCtx, info } = await request("/_session");
  byId("sign-out").hidden = info.authenticated !== "cookie";
  if (userCtx.roles.includes("_admin")) return pollForever();
  if (userCtx.name !== null) setText(byId("refusal"), `${userCtx.name} is not the server's admin.`);
  show("sign-in");
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  request("/_session", { method: "POST", body: Object.fromEntries(new FormData(event.target)) }).then(
    () => location.reload(),
    (error) => setText(byId("refusal"), errorText(error)),
  );
});
byId("sign-out").addEventListener("click", () => {
  request("/_session", { method: "DELETE" }).then(() => location.reload(), showError);
});
byId("databases").addEventListener("change", (event) => {
  location.search = new URLSearchParams({ db: event.target.value });
});
byId("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  void view?.showToken(byId("token").value.trim());
});
byId("token").addEventListener("input", ({ inputType, target }) => {
  if (inputType === "insertFromPaste" || target.value === "") void view?.showToken(target.value.trim());
});
setText(byId("create"), `curl -X PUT ${location.origin}/demo`);
start().catch(showError);
