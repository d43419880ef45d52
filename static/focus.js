// The focus stays on the control that had it, through an update or a form's new page. If that control is gone, or
// has become another, it moves to a row or a section nearby, where Space and Enter can do no harm.
const CONTROLS = "a, button, input, select, textarea, summary";

// What a control does, and to which thing. An update reuses elements, so being the same element proves nothing.
function identity(element) {
  if (element.id) return element.id;
  const isPressed = element.matches("button, [type=checkbox], [type=radio]");
  const label = element.getAttribute("aria-label") ?? (element.matches("button") && element.textContent.trim());
  const place = element.closest("[id]")?.id;
  return [element.localName, place, element.href, element.name, isPressed && element.value, label].join();
}

// The ids of what holds it, nearest first. A row is followed by the later rows, and then the earlier ones.
function placesAround(element) {
  const places = [];
  for (let place = element; place; place = place.parentElement) {
    const rows = place.matches("li") ? [...place.parentElement.children] : [place];
    const at = rows.indexOf(place);
    places.push(...rows.slice(at), ...rows.slice(0, at).reverse());
  }
  return places.filter((place) => place.id && !place.matches(CONTROLS)).map((place) => place.id);
}

// `form` is the one that was sent. By keyboard, its data-next names the control that comes after it.
function remember(form) {
  const focused = document.activeElement === document.body ? form : document.activeElement;
  if (!focused) return null;
  const byKeyboard = focused === form || focused.matches(":focus-visible");
  return {
    identity: focused !== form && identity(focused),
    places: placesAround(focused),
    next: byKeyboard && !focused.closest("[data-row]") && form?.dataset.next,
  };
}

function take(element, options) {
  if (element && !element.matches(`${CONTROLS}, [tabindex]`)) element.tabIndex = -1;
  element?.focus(options);
  return element === document.activeElement && !element.disabled; // one that was just disabled is slow to lose it
}

function restore(was, options) {
  const isSame = (element) => identity(element) === was.identity;
  const focused = document.activeElement;
  if (isSame(focused) && focused.matches(":not(:disabled, details:not([open]) form *)")) return;
  const places = was.places.map((id) => document.getElementById(id));
  const candidates = [
    ...[...document.querySelectorAll(CONTROLS)].filter(isSame),
    was.next ? document.querySelector(was.next) : null,
    ...places.map((place) => (place?.matches("[data-row]") ? place.querySelector("a") : place)),
  ];
  candidates.some((candidate) => take(candidate, options));
}

let beforeUpdate;
htmx.on("htmx:beforeSwap", ({ detail: { requestConfig } }) => {
  beforeUpdate = remember(requestConfig.verb === "post" && requestConfig.boosted ? requestConfig.elt : null);
});
htmx.on("htmx:afterSettle", () => beforeUpdate && restore(beforeUpdate, { preventScroll: true }));

document.addEventListener("submit", ({ target: form }) => {
  if (form.method !== "post" || form.matches("[hx-boost]")) return;
  sessionStorage.setItem("foldctl-focus", JSON.stringify({ ...remember(form), path: location.pathname }));
});

const beforeLoad = JSON.parse(sessionStorage.getItem("foldctl-focus"));
sessionStorage.removeItem("foldctl-focus");
if (beforeLoad) {
  const wrong = document.querySelector("main [aria-invalid=true], main > [role=alert], [autofocus]");
  if (wrong) take(wrong);
  else if (beforeLoad.path === location.pathname) restore(beforeLoad);
  else take(document.querySelector("main"), { preventScroll: true });
}

// A key that is held down would press whichever button took the focus next.
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.matches("button")) event.preventDefault();
});
