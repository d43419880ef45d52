// Small conveniences, declared by data- attributes. Every page works without them.
const on = (type, selector, act) =>
  document.addEventListener(type, (event) => {
    const found = event.target.closest?.(selector);
    if (found) act(found, event);
  });

on("click", "[data-dismiss]", (button) => button.parentElement.remove());
on("submit", "form[data-confirm]", (form, event) => confirm(form.dataset.confirm) || event.preventDefault());
on("change", "form[data-auto]", (form) => form.requestSubmit());
