// @ts-check
// Feeds the cards, and takes the viewer's input.

import { Failure, getOverview, getRuns, getSagas, hasToken, lookUp, setToken } from "./api.js";
import { groups, resources } from "./cluster.js";
import { forgetControls, setRole, takePresses } from "./controls.js";
import { byId, h, inputById, render, renderCard } from "./dom.js";
import { doubt } from "./doubt.js";
import { Feed } from "./feed.js";
import { lookup, noLookup } from "./lookup.js";
import { relays } from "./relays.js";
import { sagas } from "./sagas.js";
import { latency, record, throughput } from "./traffic.js";
import { banner, verdict } from "./verdict.js";
import { linkTo, view } from "./view.js";
import { runs, runsHeading, workflows } from "./workflows.js";

const watchMs = 500;
const runFilters = /** @type {const} */ (["type", "label", "key", "older"]);

/** @type {import("./api.js").Overview | null} */
let latest = null;
let listedState = "all";
/** The card to scroll to, once those above it have their heights. */
let destination = view().name ? "lookup" : view().state ? "sagas" : "";

/** @param {import("./api.js").Overview | Failure} overview */
function showOverview(overview) {
  if (overview instanceof Failure) return;
  const { status } = overview;
  const first = latest === null;
  latest = overview;
  record(overview.traffic);
  setRole(overview.role);
  render(byId("role"), hasToken() && `${overview.role} token`);
  render(byId("whence"), "Cluster ", h("code", {}, status.cluster), " as ", h("strong", {}, status.node), " sees it");
  renderCard("throughput", ...throughput());
  renderCard("latency", ...latency());
  renderCard("groups", ...groups(status));
  renderCard("doubt", ...doubt(overview));
  renderCard("resources", ...resources(status));
  renderCard("relays", ...relays(overview));
  if (first) sagaFeed.refresh();
  // A cluster that has had no workflow shows nothing of them.
  if (byId("runs").hidden && overview.workflows && overview.workflows.types.length + overview.workflows.workers.length > 0) {
    byId("runs").hidden = false;
    runFeed.refresh();
  }
  if (!byId("runs").hidden) renderCard("workflows", ...workflows(overview.workflows));
}

const overviewFeed = new Feed({
  cards: ["throughput", "latency", "groups", "doubt", "workflows", "resources", "relays"],
  subject: () => "", load: getOverview, show: showOverview, loaded,
});

const sagaFeed = new Feed({
  cards: ["sagas"],
  subject() {
    // The list does not switch by itself under somebody who is using it.
    if (!byId("sagas").contains(document.activeElement)) listedState = latest?.sagas?.stuck ? "stuck" : "all";
    listedState = view().state || listedState;
    return `${listedState} ${view().after}`;
  },
  load: () => getSagas(listedState === "all" ? "" : listedState, view().after),
  show: (answer) => renderCard("sagas", ...sagas(answer, listedState)),
  loaded,
});

/** @type {Feed<import("./api.js").Lookup | null>} */
const lookupFeed = new Feed({
  cards: ["lookup"],
  subject: () => view().name,
  load: async (name) => (name ? lookUp(name) : null),
  show: (answer, name) => renderCard("lookup", ...(answer ? lookup(name, answer) : noLookup())),
  loaded,
});

function runQuery() {
  const { runs: state, type, label, key, older, from: after } = view();
  return { state, type, label, key, older, after };
}

/** @type {Feed<import("./api.js").RunPage | null>} */
const runFeed = new Feed({
  cards: ["runs"],
  subject: () => JSON.stringify(runQuery()),
  load: async () => (byId("runs").hidden ? null : getRuns(runQuery())),
  show(answer) {
    if (!answer) return;
    render(byId("runs-heading"), runsHeading(answer));
    renderCard("run-list", ...runs(answer));
  },
  loaded,
});

const feeds = [overviewFeed, runFeed, sagaFeed, lookupFeed];

function showVerdict() {
  const { failure, broken, stale, at } = overviewFeed;
  const headline = failure?.status ? `This node cannot tell: ${failure.message}.` : "This node does not answer.";
  const since = at ? [`What follows is from ${at.toLocaleTimeString()}.`] : [];
  const shown = broken ? banner("bad", headline, [...since, "The cluster may be down too. Any other node has this page."])
    : latest && !stale ? verdict(latest) : banner("", "Asking the node…", since);
  document.title = [shown.matches(".bad") && "Alert", "Decree", latest?.status.node].filter(Boolean).join(" · ");
  render(byId("verdict"), shown);
}

/** Also runs on a timer, since a node that hangs ends no load. */
function showFreshness() {
  if (document.hidden) return;
  for (const feed of feeds) feed.mark();
  showVerdict();
}

function loaded() {
  if (overviewFeed.failure?.status === 401 && !byId("main").hidden) askForToken(hasToken() ? "The node does not take that token." : "");
  showFreshness();
  forgetControls();
  const inPlace = feeds.every((feed) => feed.subject === feed.source.subject() && feed.failure?.status !== 401);
  if (destination && inPlace && !byId("main").hidden) {
    byId(destination).scrollIntoView({ block: "nearest" });
    destination = "";
  }
}

/** @param {string} why */
function askForToken(why) {
  [byId("main").hidden, byId("login").hidden] = [true, false];
  /** @type {HTMLDialogElement} */ (byId("confirm")).close();
  render(byId("login-error"), why);
  inputById("token").focus();
}

function refreshAll() {
  byId("change-token").hidden = !hasToken();
  for (const feed of feeds) feed.refresh();
}

function showLookup() {
  inputById("name").value = view().name;
  destination = view().name && "lookup";
  lookupFeed.refresh();
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const { value: name } = inputById("name");
  if (name === view().name) showLookup();
  else location.hash = linkTo({ name });
});

function showRunSearch() {
  for (const filter of runFilters) inputById(`run-${filter}`).value = view()[filter];
}

byId("run-search").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = linkTo({ ...Object.fromEntries(runFilters.map((filter) => [filter, inputById(`run-${filter}`).value.trim()])), from: "" });
});

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(inputById("token").value.trim());
  [inputById("token").value, overviewFeed.failure] = ["", null];
  [byId("main").hidden, byId("login").hidden] = [false, true];
  refreshAll();
});

byId("change-token").addEventListener("click", () => askForToken(""));

// A link to what is already looked up changes no hash.
byId("main").addEventListener("click", ({ target }) => {
  if (target instanceof HTMLAnchorElement && target.matches(".name") && target.hash === location.hash) showLookup();
});

addEventListener("hashchange", () => {
  showRunSearch();
  runFeed.refresh();
  sagaFeed.refresh();
  if (view().name !== lookupFeed.subject) showLookup();
});

document.addEventListener("visibilitychange", refreshAll);
setInterval(showFreshness, watchMs);
takePresses(refreshAll);
inputById("name").value = view().name;
showRunSearch();
refreshAll();
