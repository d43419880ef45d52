export const name = "foldctl";
export const inject = ["llm"];

export function apply({ llm }) {
  redirect();
  // DSH measures its own unfolded history against this window. Its recovery from a real overflow does not use it.
  const resolve = llm.resolveModelInfo.bind(llm);
  llm.resolveModelInfo = async (...args) => {
    const info = await resolve(...args);
    return { ...info, context: { ...info.context, contextWindow: 1_000_000_000 } };
  };
}
