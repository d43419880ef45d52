// Keeps an open page current, and sends forms without leaving it.
import { morph } from "./morph.js";

const PULSE_MS = 1500;
const HIDDEN_PULSE_MS = 10_000;
const TOAST_MS = 6000;
const main = document.querySelector("main");
const offline = document.getElementById("offline");
let title = document.title;
const address = () => location.href.split("#")[0];
let shown = address();
let waiting = 0;
let stamp;
let sent = 0; // counts forms, so that a refresh begun before one cannot undo its result
let sending = false;
let deferred = null;

export function toast(node) {
  document.getElementById("toasts").append(node);
  if (node.classList.contains("good")) setTimeout(() => node.remove(), TOAST_MS);
}

// Shows a page that was fetched. One of another kind, such as an error or the sign-in page, is opened instead.
export function show(html, url, remember = "replaceState") {
  const page = new DOMParser().parseFromString(html, "text/html");
  if (!page.body.classList.contains("app")) return location.assign(url);
  if (url !== address()) history[remember](null, "", url);
  shown = url;
  morph(main, page.querySelector("main"));
  htmx.process(main);
  page.querySelectorAll("#toasts > *").forEach(toast);
  title = page.title;
  showCount();
}

// A second click while one is on its way is dropped. A field that changed again is sent afterwards.
export async function send(form, fields) {
  if (sending) {
    if (form.hasAttribute("data-auto")) deferred = [form, fields];
    return;
  }
  const url = new URL(form.getAttribute("action") ?? location.pathname, location.href);
  const posts = form.getAttribute("method") === "post";
  if (!posts) url.search = new URLSearchParams([...fields].filter(([, value]) => value));
  sending = true;
  sent += 1;
  form.setAttribute("aria-busy", "true");
  try {
    const response = await fetch(url, posts ? { method: "POST", body: fields } : {});
    const html = await response.text();
    if (!response.ok) return showError(html);
    document.querySelectorAll("#toasts > *").forEach((old) => old.remove());
    show(html, response.url, posts ? "replaceState" : "pushState");
    if (posts && !deferred) main.querySelectorAll("form[method=post][data-inline]").forEach((each) => each.reset());
    form.closest("details.menu")?.removeAttribute("open");
    if (posts) beat(false).catch(() => {});
  } catch {
    offline.hidden = false;
  } finally {
    sending = false;
    form.removeAttribute("aria-busy");
    const next = deferred;
    deferred = null;
    if (next) send(...next);
  }
}

// Shows the words of an error page, or of a plain message, as a toast.
export function showError(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  complain((page.querySelector(".card p") ?? page.body).textContent);
}

export function complain(text) {
  const node = Object.assign(document.createElement("p"), { className: "toast bad", textContent: text });
  node.addEventListener("click", () => node.remove());
  toast(node);
}

async function refresh() {
  const before = sent;
  if (sending) return false;
  const response = await fetch(location.href);
  const html = await response.text();
  if (before !== sent || sending) return false;
  if (response.ok) show(html, response.url);
  return true;
}

function showCount() {
  document.title = waiting ? `(${waiting}) ${title}` : title;
  Object.assign(document.getElementById("waiting"), { textContent: waiting, hidden: !waiting });
}

function notify([newest]) {
  if (!newest || window.Notification?.permission !== "granted") return;
  if (localStorage.getItem("foldctl-notified") === String(newest.id)) return;
  localStorage.setItem("foldctl-notified", newest.id);
  if (document.hasFocus()) return;
  new Notification(newest.title, { body: newest.body, tag: "foldctl" }).onclick = () => {
    window.focus();
    location.assign(newest.url);
  };
}

async function beat(mayRefresh = true) {
  const response = await fetch(document.body.dataset.pulse);
  if (response.redirected) return location.reload(); // signed out
  const pulse = await response.json();
  offline.hidden = true;
  waiting = pulse.waiting;
  showCount();
  notify(pulse.newest);
  const stale = pulse.stamp !== stamp && main.hasAttribute("data-live");
  if (mayRefresh && stale && !document.hidden && (await refresh())) stamp = pulse.stamp;
}

async function pulse(mayRefresh) {
  await beat(mayRefresh).catch(() => (offline.hidden = false));
  setTimeout(pulse, document.hidden ? HIDDEN_PULSE_MS : PULSE_MS, true);
}

// The server writes times in the zone that this cookie names.
const zone = `foldctl_zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}`;
const moved = !document.cookie.split("; ").includes(zone);
document.cookie = `${zone}; path=/; max-age=31536000; samesite=lax`;

document.querySelectorAll("#toasts > *").forEach(toast);
if (document.body.dataset.pulse) {
  pulse(moved);
  document.addEventListener("visibilitychange", () => document.hidden || beat().catch(() => {}));
}

addEventListener("popstate", () => shown === address() || location.reload());
