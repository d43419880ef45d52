const SPOKEN = /^(anthropic-messages|(.+-)?openai(-.+)?-(completions|responses))$/;

export default function (pi) {
  const note = (_event, { sessionManager, model, ui, hasUI }) => {
    redirect();
    context.session = sessionManager.getSessionId();
    context.window = model?.contextWindow;
    if (hasUI) context.warn = (message) => ui.notify(message, "warning");
    if (model && !SPOKEN.test(model.api)) context.warn(`foldctl does not speak ${model.api}, so ${model.id} goes direct.`);
  };
  pi.on("session_start", note);
  pi.on("model_select", note);
}
