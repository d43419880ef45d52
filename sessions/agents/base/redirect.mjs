// Sends this agent's model calls through foldctl, each on to the endpoint that it was meant for.
import { execFile } from "node:child_process";
import { promisify } from "node:util";

const CALL = /^(https?:\/\/[^?#]+?)(\/(?:v1\/messages(?:\/count_tokens)?|chat\/completions|responses(?:\/compact)?)(?:\?.*)?)$/;
const NO_THREADS = { type: "error", error: { type: "invalid_request_error", message: "No thread through foldctl." } };
const routes = new Map(Object.entries(settings.routes));
const context = { session: "", window: 0, warn: (message) => console.error(message) };

async function route(endpoint) {
  if (!settings.resolver) return null;
  const [program, ...args] = settings.resolver;
  try {
    return (await promisify(execFile)(program, [...args, endpoint])).stdout.trim();
  } catch (error) {
    context.warn(`foldctl does not see calls to ${new URL(endpoint).host}: ${error.stderr || error.code}`);
    return null;
  }
}

function redirect() {
  const { fetch: direct, WebSocket: Socket } = globalThis;
  if (direct.foldctl) return;

  async function through(input, init = {}) {
    const [, endpoint, path] = CALL.exec(input.url ?? input) ?? [];
    if (!endpoint || (init.method ?? input.method)?.toUpperCase() !== "POST") return direct(input, init);
    if (!routes.has(endpoint)) routes.set(endpoint, route(endpoint));
    const gateway = await routes.get(endpoint);
    if (!gateway) return direct(input, init);
    const headers = new Headers(init.headers ?? input.headers);
    // A thread keeps the history with the provider, where it cannot be folded. Refused once, it is not tried again.
    if (headers.get("anthropic-beta")?.includes("message-threads") && JSON.parse(init.body).thread) {
      return Response.json(NO_THREADS, { status: 400 });
    }
    headers.set("x-foldctl-agent", settings.agent);
    if (context.session) headers.set("x-foldctl-session", context.session);
    if (context.window) headers.set("x-foldctl-window", context.window);
    return direct(input.url ? new Request(gateway + path, input) : gateway + path, { ...init, headers });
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
