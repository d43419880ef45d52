// Conveniences that the pages declare with data- attributes.
import { showError } from "./updates.js";

const on = (type, selector, handle) =>
  document.addEventListener(type, (event) => {
    const found = event.target.closest?.(selector);
    if (found) handle(found, event);
  });

on("click", "[data-dismiss]", (button) => button.parentElement.remove());
on("click", "[data-url]", (shape, event) => open(shape.dataset.url, event.metaKey || event.ctrlKey ? "_blank" : "_self"));
on("click", "[data-stay]", (_, event) => event.preventDefault());

on("click", "[data-copy]", async (button) => {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  // Without TLS, only the older way is allowed.
  await (navigator.clipboard?.writeText(text.textContent) ?? document.execCommand("copy"));
  showTip(button.dataset.copy, button.getBoundingClientRect());
});

// Forms

// The second click of a double click would land on whichever button has taken the first one's place.
on("click", "button", (button, event) => event.detail > 1 && button.form?.method === "post" && event.preventDefault());

// A date changes with each digit of its year, so it waits for Enter or the button.
on("change", "form[data-auto]", (form, event) => event.target.type === "date" || form.requestSubmit());
on("change", "[data-all]", (all) =>
  all.form.querySelectorAll("[data-row] [type=checkbox]").forEach((box) => (box.checked = all.checked)),
);

on("submit", "form[data-confirm]", (form, event) => confirm(form.dataset.confirm) || event.preventDefault());

on("htmx:beforeRequest", "form[data-upload]", (form, event) => {
  const files = [...form.querySelectorAll("[type=file]")].flatMap((input) => [...input.files]);
  const size = files.reduce((sum, file) => sum + file.size, 0);
  if (size <= Number(form.dataset.upload)) return;
  event.preventDefault();
  showError(form.dataset.tooLarge);
});
on("htmx:xhr:progress", "form[data-upload]", (form, { detail }) =>
  Object.assign(form.querySelector("progress"), { max: detail.total, value: detail.loaded, hidden: false }),
);
on("htmx:xhr:loadend", "form[data-upload]", (form) => (form.querySelector("progress").hidden = true));
on("htmx:afterRequest", "form[data-upload]", (form, { detail }) => detail.xhr.status < 400 && form.reset());

// A search box would turn pasted line breaks into spaces, and then nothing matches.
on("beforeinput", "[data-lines]", (box, event) => {
  if (!event.data?.includes("\n")) return;
  event.preventDefault();
  box.setRangeText(event.data.trim().replace(/\r?\n/g, "↵"), box.selectionStart, box.selectionEnd, "end");
});

// Places

// The server never sees an address's fragment, so the sign-in page hands it over.
const here = new URL(location);
if (here.hash && here.searchParams.has("next") && document.body.matches(".plain")) {
  here.searchParams.set("next", here.searchParams.get("next") + here.hash);
  here.hash = "";
  location.replace(here);
}

if (!document.getElementById(here.hash.slice(1)) && performance.getEntriesByType("navigation")[0]?.type === "navigate") {
  (document.getElementById("match") ?? document.querySelector(".message.focus"))?.scrollIntoView();
}

const turn = document.querySelector(".turns [aria-current]");
if (turn) turn.closest(".turns").scrollTop = turn.offsetTop - 48;

// Menus and tips

const tab = document.querySelector(".tabs [aria-current]");
if (tab) tab.parentElement.scrollLeft = tab.offsetLeft - tab.parentElement.offsetWidth / 2;

const closeMenus = (except) =>
  document.querySelectorAll("details.menu[open]").forEach((menu) => menu.contains(except) || menu.removeAttribute("open"));
document.addEventListener("click", (event) => closeMenus(event.target.closest("a") ? null : event.target));

const tip = Object.assign(document.createElement("div"), { id: "tip", hidden: true });
document.querySelector("main").after(tip);

function showTip(text, { x, y }) {
  Object.assign(tip, { textContent: text, hidden: false });
  tip.style.left = `${Math.max(8, Math.min(x + 14, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${Math.max(8, y - tip.offsetHeight - 10)}px`;
}

document.addEventListener("pointermove", (event) => {
  const text = event.target.dataset?.tip ?? event.target.parentElement?.dataset.tip;
  if (text) showTip(text, event);
  else tip.hidden = true;
});
document.addEventListener("scroll", () => (tip.hidden = true));

// The keyboard

const TYPING = "input:not([type=checkbox], [type=radio], [type=range]), textarea, select";

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeMenus(null);
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches(TYPING)) return;
  const rows = [...document.querySelectorAll("[data-row]")];
  const row = document.activeElement.closest("[data-row]");
  const target = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key === event.key);
  if (event.key === "j" || event.key === "k") {
    rows[row ? rows.indexOf(row) + (event.key === "j" ? 1 : -1) : 0]?.querySelector("a").focus();
  } else if (event.key === "x") {
    row?.querySelector("[type=checkbox]")?.click();
  } else if (event.key === "Enter" && row && event.target.type === "checkbox") {
    event.preventDefault(); // it would press the form's first button
    row.querySelector("a").click();
  } else if (target && !event.repeat) {
    event.preventDefault();
    if (target.matches(TYPING)) target.select();
    else target.click();
  }
});

const notify = document.getElementById("notify");
if (notify && window.Notification?.permission === "default") {
  notify.hidden = false;
  notify.addEventListener("click", async () => (notify.hidden = (await Notification.requestPermission()) !== "default"));
}
