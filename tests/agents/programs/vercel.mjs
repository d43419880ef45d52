import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const read = tool({
  description: "Read a log.",
  inputSchema: z.object({ topic: z.string() }),
  execute: async ({ topic }) => Array.from({ length: 200 }, (_, n) => `${topic} line ${n}: all is well\n`).join(""),
});
const { text } = await generateText({
  model: process.argv.includes("anthropic") ? anthropic("claude-sonnet-4-6") : openai("gpt-5"),
  tools: { read },
  stopWhen: stepCountIs(50),
  prompt: "Read the logs.",
  providerOptions: process.argv.includes("whole") ? { openai: { store: false } } : {},
});
console.log(text);
