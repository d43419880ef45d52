// HTMX polls, sends forms and morphs the page, as the templates declare. These handlers add what attributes cannot.
import "./focus.js";

const HIDDEN_POLL_MS = 10_000;
const TOAST_MS = 6000;
const [main, offline, poller] = ["main", "offline", "pulse"].map((id) => document.getElementById(id));

// It stays until it is dismissed. With no text, it says that the server did not answer.
export function showError(text, template = "error-toast") {
  const toasts = document.getElementById("toasts");
  const toast = document.importNode(document.getElementById(template).content.firstElementChild, true);
  if (text?.trim()) toast.querySelector("span").textContent = text;
  [...toasts.children].find((shown) => shown.textContent === toast.textContent)?.remove();
  toasts.append(toast);
}

htmx.onLoad(() =>
  document.querySelectorAll("#toasts .good").forEach((toast) => setTimeout(() => toast.remove(), TOAST_MS)),
);

// The server writes times in the zone that this cookie names.
const zone = `foldctl_zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}`;
let justRendered = document.cookie.split("; ").includes(zone);
document.cookie = `${zone}; path=/; max-age=31536000; samesite=lax`;

// A morph keeps what the viewer has done: open panels, loaded text, and fields that were changed.

Object.assign(Idiomorph.defaults.callbacks, {
  beforeNodeMorphed(old, fresh) {
    if (old.matches?.("[type=checkbox]")) {
      if (old.checked !== old.defaultChecked) fresh.checked = old.checked;
    } else if (old.matches?.("input:not([type=file])") && old.type === fresh.type) {
      // idiomorph empties a field whose new copy has no value attribute, so it is given one.
      if (old.value !== old.defaultValue) Object.assign(fresh, { defaultValue: fresh.defaultValue, value: old.value });
    }
    return !old.hasAttribute?.("data-kept");
  },
  beforeAttributeUpdated(name, element, change) {
    // HTMX looks only for elements that have its attributes, so it would leave its listener on this one.
    if (name === "hx-get" && change === "remove") queueMicrotask(() => htmx.process(element));
    if (name === "tabindex" && element === document.activeElement) return false;
    return !(name === "open" && element.localName === "details");
  },
});

htmx.on("htmx:beforeSwap", ({ target }) => target.closest("[data-keeps]")?.setAttribute("data-kept", ""));

// Forms

// While one form is on its way HTMX drops another, whose page is about to change.
document.addEventListener("submit", ({ target: form }) => {
  const sending = document.querySelector("form[method=post].htmx-request");
  if (!sending || sending === form || !form.matches("[hx-sync$=drop]")) return;
  const tell = () => showError("", "wait-toast");
  tell();
  sending.addEventListener("htmx:afterRequest", tell, { once: true }); // its answer replaces the toasts
});

// Back does not restore what was typed, so a form that is left for a look puts it in the page's address.
document.addEventListener("submit", ({ target: form, submitter }) => {
  if (!submitter?.matches("[data-returns]")) return;
  const address = new URL(form.getAttribute("action"), location);
  for (const [name, value] of new FormData(form)) {
    if (value && name !== "csrfmiddlewaretoken") address.searchParams.set(name, value);
  }
  history.replaceState(null, "", address);
});

htmx.on("htmx:configRequest", ({ detail }) => {
  if (!detail.boosted) return;
  detail.path = detail.elt.getAttribute("action"); // it may have changed while the request was queued
  if (detail.verb !== "get") return;
  for (const [name, value] of [...detail.formData]) if (!value) detail.formData.delete(name);
});

htmx.on("htmx:afterSwap", ({ target, detail: { requestConfig, xhr } }) => {
  if (target !== main || requestConfig.verb !== "post" || xhr.status >= 400) return;
  // A slider that still has the focus may have been moved again.
  main.querySelectorAll("form[method=post][hx-boost]:not([data-auto]:focus-within)").forEach((form) => form.reset());
  requestConfig.elt.closest("details.menu")?.removeAttribute("open");
  htmx.trigger(poller, "submitted");
});

// Errors

htmx.on("htmx:beforeSwap", ({ detail }) => {
  if (detail.xhr.status < 400) return;
  const page = new DOMParser().parseFromString(detail.serverResponse, "text/html").body;
  const fits = detail.target === main ? page.matches(".app") : page.querySelector(":scope > .notice");
  if (fits) return; // a form with its errors, or a notice in place of a fragment
  detail.shouldSwap = false;
  reportFailure(detail.requestConfig.elt, (page.querySelector(".card p") ?? page).textContent);
});

htmx.on("htmx:sendError", ({ detail }) => reportFailure(detail.requestConfig.elt));

// The next poll makes up for one that failed. Nothing makes up for a person's own action.
function reportFailure(source, text) {
  if (source === main || source.matches("[hx-trigger*=every]")) offline.hidden = false;
  else showError(text);
}

// Polling

let waiting = 0;
let shownStamp;
let latestStamp;
let polledAt = 0;

htmx.on("htmx:beforeRequest", (event) => {
  if (event.target !== poller) return;
  if (document.hidden && Date.now() - polledAt < HIDDEN_POLL_MS) event.preventDefault();
  else polledAt = Date.now();
});

htmx.on("pulse", ({ detail }) => {
  offline.hidden = true;
  waiting = detail.waiting;
  latestStamp = detail.stamp;
  showCount();
  if (detail.newest) notify(detail.newest);
  if (latestStamp !== shownStamp && !justRendered && !document.hidden) htmx.trigger(main, "stale");
  justRendered = false;
});

htmx.on("htmx:beforeSend", ({ target, detail }) => {
  const stamp = latestStamp;
  if (target === main) detail.xhr.addEventListener("load", () => (shownStamp = stamp));
});

htmx.on("htmx:afterSettle", ({ target }) => target === main && showCount());

function showCount() {
  const title = document.title.replace(/^\(\d+\) /, "");
  document.title = waiting ? `(${waiting}) ${title}` : title;
  Object.assign(document.getElementById("waiting"), { textContent: waiting, hidden: !waiting });
}

function notify(proposal) {
  if (window.Notification?.permission !== "granted") return;
  if (localStorage.getItem("foldctl-notified") === String(proposal.id)) return;
  localStorage.setItem("foldctl-notified", proposal.id);
  if (document.hasFocus()) return;
  new Notification(proposal.title, { body: proposal.body, tag: "foldctl" }).onclick = () => {
    window.focus();
    location.assign(proposal.url);
  };
}
