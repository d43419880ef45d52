const UNSPOKEN = /google|bedrock|cohere|^@ai-sdk\/gateway$/;
const warned = new Set();

export const Foldctl = async ({ client }) => {
  redirect();
  if (process.env.NPM_CONFIG_FETCH_RETRIES === "00") delete process.env.NPM_CONFIG_FETCH_RETRIES;
  context.warn = (message) => client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {});
  return {
    "chat.headers": async ({ model }, { headers }) => {
      const window = model.limit?.input || model.limit?.context;
      if (window && !UNSPOKEN.test(model.api?.npm)) headers["x-foldctl-window"] = String(window);
    },
    "chat.params": async ({ model }) => {
      if (!UNSPOKEN.test(model.api?.npm) || warned.has(model.id)) return;
      warned.add(model.id);
      context.warn(`foldctl does not speak ${model.api.npm}, so ${model.id} goes direct.`);
    },
  };
};
