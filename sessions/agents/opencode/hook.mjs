const UNSPOKEN = /google|bedrock|cohere|^@ai-sdk\/gateway$/;
const LOGIN_KEYS = ["", "opencode-oauth-dummy-key"]; // what version 1 holds in place of a key
const CONNECT_MS = 10_000;
const warned = new Set();

if (process.env.NPM_CONFIG_FETCH_RETRIES === "00") delete process.env.NPM_CONFIG_FETCH_RETRIES;

const isOutranked = () => settings.lasting && shared.isRun;
const isServed = (tool) => tool.startsWith(`${shared.tools?.name}_context_`);
const windowOf = (model) => model?.limit?.input || model?.limit?.context;

// The gateway adds no tools on a subscription login, so there they come over MCP. One connection serves every session.
function toolServer() {
  const { url, headers } = shared.tools;
  return { type: "remote", url, headers: { ...headers, "x-foldctl-session": "in-arguments" }, oauth: false };
}

function nameThread(tool, args, session) {
  if (isServed(tool)) args.foldctl_thread = session;
}

async function version1({ client }) {
  if (isOutranked()) return {};
  redirect();
  context.warn = (message) => client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {});
  let served = false;
  return {
    config: async (config) => {
      config.compaction = { ...config.compaction, prune: false };
    },
    "chat.message": async (_input, { message }) => {
      if (served || !shared.tools) return;
      const { data } = await client.config.providers();
      const provider = data?.providers.find(({ id }) => id === message.model.providerID);
      if (!LOGIN_KEYS.includes(provider?.options?.apiKey)) return;
      served = true;
      await client.mcp.add({ body: { name: shared.tools.name, config: toolServer() } });
    },
    "tool.execute.before": async ({ tool, sessionID }, { args }) => nameThread(tool, args, sessionID),
    "chat.headers": async ({ model }, { headers }) => {
      if (windowOf(model) && !UNSPOKEN.test(model.api?.npm)) headers["x-foldctl-window"] = String(windowOf(model));
    },
    "chat.params": async ({ model }) => {
      if (!UNSPOKEN.test(model.api?.npm) || warned.has(model.id)) return;
      warned.add(model.id);
      context.warn(`foldctl does not speak ${model.api.npm}, so ${model.id} goes direct.`);
    },
  };
}

async function untilServed(opencode) {
  const deadline = Date.now() + CONNECT_MS;
  while (Date.now() < deadline && !(await opencode.tool.list()).some(({ id }) => isServed(id))) {
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

async function version2(opencode) {
  if (!opencode.session?.hook) return; // version 1 calls this too
  passProxy();
  await opencode.session.hook("http.request", async (call) => {
    const isTaken = call.request.headers.has("x-foldctl-agent");
    const url = !isTaken && call.request.method === "POST" && (await throughGateway(call.request.url));
    if (!url) return;
    const { data } = await opencode.model.list();
    const model = data.find(({ id, providerID }) => id === call.model.id && providerID === call.model.providerID);
    call.request = new Request(url, call.request);
    call.request.headers.set("x-foldctl-agent", settings.agent);
    if (windowOf(model)) call.request.headers.set("x-foldctl-window", String(windowOf(model)));
  });
  // A WebSocket keeps the history with the provider. The gateway refuses it, and opencode falls back to HTTP.
  await opencode.session.hook("experimental.ws.handshake", async (socket) => {
    const url = await throughGateway(socket.url.replace(/^ws/, "http"));
    if (url) socket.url = url.replace(/^http/, "ws");
  });
  if (!shared.tools) return;
  await opencode.tool.hook("execute.before", ({ tool, input, sessionID }) => nameThread(tool, input, sessionID));
  const { data } = await opencode.integration.list();
  if (!data.some(({ connections }) => connections[0]?.method === "oauth")) return;
  await opencode.mcp.transform((servers) => {
    if (!servers.get(shared.tools.name)) servers.set(shared.tools.name, { ...toolServer(), codemode: false });
  });
  // It connects in the background, and tools that joined at a later request would cost that request its cache.
  let served;
  await opencode.session.hook("prompt", () => (served ??= untilServed(opencode)));
}

export default { id: settings.lasting ? "foldctl" : "foldctl-run", server: version1, setup: version2 };
