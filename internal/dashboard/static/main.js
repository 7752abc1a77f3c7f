// @ts-check
// Keeps each card fresh, and takes the viewer's input.

import { Failure, getOverview, getSagas, hasToken, lookUp, retrySaga, setToken } from "./api.js";
import { groups, resources } from "./cluster.js";
import { byId, h, inputById, render } from "./dom.js";
import { doubt } from "./doubt.js";
import { lookup, noLookup } from "./lookup.js";
import { relays } from "./relays.js";
import { sagas } from "./sagas.js";
import { latency, record, throughput } from "./traffic.js";
import { banner, verdict } from "./verdict.js";
import { linkTo, view } from "./view.js";

const pauseMs = 1000;

/** @type {{overview: import("./api.js").Overview, at: Date} | null} */
let latest = null;
/** @type {import("./lookup.js").Retry} */
let retry = null;

/**
 * Loads and shows a card again and again. Each has its own loop, so that a slow answer holds up no other.
 * @param {() => Promise<() => void>} load Resolves to the function that shows what it got.
 * @returns {() => Promise<void>} Refreshes at once, and drops an answer that is on its way.
 */
function keepFresh(load) {
  let [turn, timer] = [0, 0];
  async function refresh() {
    const mine = ++turn;
    clearTimeout(timer);
    try {
      const show = document.hidden || byId("main").hidden ? null : await load();
      if (mine === turn) show?.();
    } finally {
      if (mine === turn) timer = setTimeout(refresh, pauseMs);
    }
  }
  return refresh;
}

/** @param {string} why */
function askForToken(why) {
  [byId("main").hidden, byId("login").hidden] = [true, false];
  render(byId("login-error"), why);
  inputById("token").focus();
}

/** @param {Failure} failure */
function showOutage({ status, message }) {
  if (status === 401) return askForToken(hasToken() ? "The node does not take that token." : "");
  const headline = status === 0 ? "This node does not answer." : `This node cannot tell: ${message}.`;
  const since = latest ? [`What follows is from ${latest.at.toLocaleTimeString()}.`] : [];
  render(byId("verdict"), banner("bad", headline, [...since, "Any other node has this page too."]));
}

const refreshOverview = keepFresh(async () => {
  const overview = await getOverview();
  return () => {
    byId("main").classList.toggle("stale", overview instanceof Failure);
    if (overview instanceof Failure) return showOutage(overview);
    const { status } = overview;
    const first = latest === null;
    latest = { overview, at: new Date() };
    record(overview.traffic);
    document.title = `Decree · ${status.node}`;
    render(byId("whence"), "Cluster ", h("code", {}, status.cluster), " as ", h("strong", {}, status.node), " sees it");
    render(byId("verdict"), verdict(overview));
    render(byId("throughput"), ...throughput());
    render(byId("latency"), ...latency());
    render(byId("groups"), ...groups(status));
    render(byId("doubt"), ...doubt(overview));
    render(byId("resources"), ...resources(status));
    render(byId("relays"), ...relays(overview.relays));
    if (first) refreshSagas();
  };
});

/**
 * The banner tells of an outage, and the cards keep what they have.
 * @param {unknown} answer
 */
const isOutage = (answer) => answer instanceof Failure && (answer.status === 0 || answer.status === 401);

const refreshSagas = keepFresh(async () => {
  const state = view().state || (latest?.overview.sagas?.stuck ? "stuck" : "all");
  const answer = await getSagas(state === "all" ? "" : state, view().after);
  return () => isOutage(answer) || render(byId("sagas"), ...sagas(answer, state));
});

const refreshLookup = keepFresh(async () => {
  const { name } = view();
  const answer = name ? await lookUp(name) : null;
  const underWay = latest?.overview.transactions.transactions ?? [];
  return () => {
    if (isOutage(answer)) return;
    render(byId("lookup"), ...(answer ? lookup(name, answer, underWay, retry) : noLookup()));
    byId("lookup").dataset.name = name;
  };
});

function refreshAll() {
  byId("change-token").hidden = !hasToken();
  for (const refresh of [refreshOverview, refreshSagas, refreshLookup]) refresh();
}

async function showLookup() {
  retry = null;
  await refreshLookup();
  byId("lookup").scrollIntoView({ block: "nearest" });
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const { value: name } = inputById("name");
  if (name === view().name) showLookup();
  else location.hash = linkTo({ name });
});

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(inputById("token").value.trim());
  [inputById("token").value, retry] = ["", null];
  [byId("main").hidden, byId("login").hidden] = [false, true];
  refreshAll();
});

byId("change-token").addEventListener("click", () => askForToken(""));

byId("lookup").addEventListener("click", async ({ target }) => {
  // The saga on show, which for a moment may not be the one in the URL.
  const { name } = byId("lookup").dataset;
  if (!(target instanceof HTMLButtonElement) || target.id !== "retry" || !name) return;
  [retry, target.disabled] = ["sending", true];
  const answer = await retrySaga(name);
  if (name !== view().name) return;
  retry = answer instanceof Failure ? answer : "sent";
  refreshLookup();
});

addEventListener("hashchange", () => {
  refreshSagas();
  if (view().name === (byId("lookup").dataset.name ?? "")) return;
  inputById("name").value = view().name;
  showLookup();
});

inputById("name").value = view().name;
refreshAll();
