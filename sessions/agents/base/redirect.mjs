// Sends this agent's model calls through foldctl, each on to the endpoint that it was meant for.
import { execFile } from "node:child_process";
import { promisify } from "node:util";

const CALL = /^(https?:\/\/[^?#]+?)(\/(?:v1\/messages(?:\/count_tokens)?|chat\/completions|responses(?:\/compact)?)(?:\?.*)?)$/;
const NO_THREADS = { type: "error", error: { type: "invalid_request_error", message: "No thread through foldctl." } };
const context = { session: "", window: 0, warn: (message) => console.error(message) };

// An enabled agent that `foldctl run` starts loads two of these files. The run's addresses count.
const shared = (globalThis[Symbol.for("foldctl")] ??= {});
if (!settings.lasting) shared.isRun = true;
if (!settings.lasting || !shared.isRun) Object.assign(shared, settings, { routes: new Map(Object.entries(settings.routes)) });

// A company's proxy cannot reach a gateway on this machine.
function passProxy() {
  const { hostname } = new URL(Object.values(settings.routes)[0]);
  const exempt = process.env.no_proxy || process.env.NO_PROXY || "";
  const isProxied = Object.keys(process.env).some((name) => /^(http|all)_proxy$/i.test(name));
  if (!isProxied || hostname !== "127.0.0.1" || exempt === "*" || exempt.split(",").includes(hostname)) return;
  process.env.no_proxy = process.env.NO_PROXY = exempt ? `${exempt},${hostname}` : hostname;
}

// The address at which the gateway takes this call, or nothing if it is no model call.
async function throughGateway(url) {
  const [, endpoint, path] = CALL.exec(url) ?? [];
  if (!endpoint) return null;
  if (!shared.routes.has(endpoint)) shared.routes.set(endpoint, route(endpoint));
  const gateway = await shared.routes.get(endpoint);
  return gateway && gateway + path;
}

async function route(endpoint) {
  if (!shared.resolver) return null;
  const [program, ...args] = shared.resolver;
  try {
    return (await promisify(execFile)(program, [...args, endpoint], { windowsHide: true })).stdout.trim();
  } catch (error) {
    context.warn(`foldctl does not see calls to ${new URL(endpoint).host}: ${error.stderr || error.code}`);
    shared.routes.delete(endpoint); // the agent may run for weeks, so the next call asks again
    return null;
  }
}

function redirect() {
  const { fetch: direct, WebSocket: Socket } = globalThis;
  if (direct.foldctl) return;
  passProxy();

  async function through(input, init = {}) {
    const url = (init.method ?? input.method)?.toUpperCase() === "POST" && (await throughGateway(input.url ?? input));
    if (!url) return direct(input, init);
    const headers = new Headers(init.headers ?? input.headers);
    // A thread keeps the history with the provider, where it cannot be folded. Refused once, it is not tried again.
    if (headers.get("anthropic-beta")?.includes("message-threads") && JSON.parse(init.body).thread) {
      return Response.json(NO_THREADS, { status: 400 });
    }
    headers.set("x-foldctl-agent", settings.agent);
    if (context.session) headers.set("x-foldctl-session", context.session);
    if (context.window) headers.set("x-foldctl-window", context.window);
    return direct(input.url ? new Request(url, input) : url, { ...init, headers });
  }

  globalThis.fetch = Object.assign(through, direct, { foldctl: true });
  // So does a WebSocket. The agent falls back to HTTP.
  if (!Socket) return;
  globalThis.WebSocket = class extends Socket {
    constructor(url, ...rest) {
      if (/\/responses(\?|$)/.test(url)) throw new Error("No WebSocket through foldctl.");
      super(url, ...rest);
    }
  };
}
