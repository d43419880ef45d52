const SPOKEN = /^(anthropic-messages|(.+-)?openai(-.+)?-(completions|responses))$/;

export default function (pi) {
  let served = "";

  // The gateway adds no tools on a subscription login, so there they come over MCP.
  const serveTools = () => {
    if (!shared.tools || served === context.session) return;
    served = context.session;
    const { name, url, headers } = shared.tools;
    pi.registerMcpServer?.(name, { url, headers: { ...headers, "x-foldctl-session": served }, exposure: "direct" });
  };

  const note = (_event, { sessionManager, model, modelRegistry, ui, hasUI }) => {
    if (settings.lasting && shared.isRun) return;
    redirect();
    context.session = sessionManager.getSessionId();
    context.window = model?.contextWindow;
    if (served || (model && modelRegistry.isUsingOAuth(model))) serveTools();
    if (hasUI) context.warn = (message) => ui.notify(message, "warning");
    if (model && !SPOKEN.test(model.api)) context.warn(`foldctl does not speak ${model.api}, so ${model.id} goes direct.`);
  };
  pi.on("session_start", note);
  pi.on("model_select", note);
}
