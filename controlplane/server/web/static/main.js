// Connects the URL to a view. A view is {tab, title(route), load(api, route), draw(data, route)}.

import { isFromTyping, listen } from "./controls.js";
import { h, patch } from "./dom.js";
import { Live } from "./live.js";
import { empty } from "./parts.js";
import { showPulse } from "./pulse.js";
import { currentRoute, href } from "./route.js";
import { offerThemes } from "./theme.js";
import { askForToken, onTokenChange, stopAsking } from "./token.js";
import calendar from "./views/calendar.js";
import gpus from "./views/gpus.js";
import finished from "./views/history.js";
import job from "./views/job.js";
import jobs from "./views/jobs.js";
import nodes from "./views/nodes.js";
import overview from "./views/overview.js";
import queues from "./views/queues.js";
import shards from "./views/shards.js";
import usage from "./views/usage.js";

const PAGES = new Map(
  Object.entries({ "": overview, queues, jobs, calendar, gpus, nodes, usage, history: finished, shards }),
);
const LOST = {
  title: () => "No such page",
  load: () => null,
  draw: () => empty("No such page", h("a", { href: href("") }, "Go to the overview")),
};

const main = document.querySelector("main");
const pause = document.getElementById("pause");
let fragment, route, view, shownAt, revealed, opener, scrollBackTo;

const live = new Live({
  load: (api) => Promise.all([api.get("summary"), view.load(api, route)]),
  show([summary, data]) {
    stopAsking();
    patch(main, h("div.page", { key: place(route) }, view.draw({ summary, ...data }, route)));
    reveal();
    shownAt = new Date();
    if (scrollBackTo !== undefined) scrollTo(0, scrollBackTo);
    scrollBackTo = undefined;
    if (summary.problem) showPulse("Stale", `What is shown may be out of date: ${summary.problem}`);
    else showPulse(live.paused ? "Paused" : "Live");
  },
  late: () => showPulse(shownAt ? "Stale" : "Loading", `Rouse is slow to answer. ${age()}`),
  fail(error) {
    if (error.status === 401) {
      clear();
      showPulse("");
      askForToken(error.message);
      return false;
    }
    if (error.status === undefined) reportError(error);
    // What was shown under rights that have been withdrawn, or for other filters, must not stay.
    if (!shownAt || [400, 403, 410].includes(error.status)) {
      clear();
      patch(main, empty("Nothing to show", h("a", { href: href(route.page) }, "Start this page afresh")));
    }
    const retry = live.paused ? "" : "Trying again.";
    showPulse(error.status === 0 ? "Disconnected" : "Stale", `${error.message}. ${age()} ${retry}`);
    return true;
  },
});

const age = () => (shownAt ? `This page is from ${shownAt.toLocaleTimeString()}.` : "");
const place = ({ page, parts }) => href([page, ...parts]);

/** A panel takes the focus as it opens, and gives it back to the link that opened it. */
function reveal() {
  const close = main.querySelector("[data-reveal]");
  if (close?.dataset.reveal === revealed) return;
  revealed = close?.dataset.reveal;
  if (!close) return opener?.focus();
  const panel = close.closest("section");
  if (document.activeElement.matches("main a") && !panel.contains(document.activeElement)) {
    opener = document.activeElement;
  }
  close.focus({ preventScroll: true });
  panel.scrollIntoView({ block: "nearest" });
}

function clear() {
  shownAt = null;
  patch(main);
}

function navigate() {
  if (location.hash === fragment) return;
  fragment = location.hash;
  const before = route;
  route = currentRoute();
  view = route.page === "jobs" && route.parts.length === 3 ? job : (PAGES.get(route.page) ?? LOST);
  document.title = `${view.title(route)} · Rouse`;
  const tab = ([page, { tab }]) => h("a", { href: href(page), "aria-current": page === route.page && "page" }, tab);
  patch(document.querySelector("nav"), [...PAGES].map(tab));
  if (!before || place(before) !== place(route)) {
    clear();
    showPulse("Loading");
    if (before) main.focus({ preventScroll: true });
  }
  if (!isFromTyping()) scrollBackTo = history.state?.scrolled;
  if (before?.query.continue !== route.query.continue) scrollTo(0, 0);
  live.refresh();
}

pause.addEventListener("click", () => {
  live.togglePause();
  pause.textContent = live.paused ? "Resume" : "Pause";
  if (live.paused && document.body.dataset.pulse === "Live") showPulse("Paused");
});
onTokenChange(() => {
  clear();
  live.refresh();
});
// The browser would restore the position before the page has its content.
history.scrollRestoration = "manual";
addEventListener("click", ({ target }) => target.closest("a") && history.replaceState({ scrolled: scrollY }, ""), true);
offerThemes(document.getElementById("theme"));
listen(main);
addEventListener("hashchange", navigate);
// A keystroke can overtake that event, and would then be dropped as an edit of the page that was left.
addEventListener("input", navigate, true);
navigate();
