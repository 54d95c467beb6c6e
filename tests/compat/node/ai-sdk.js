// node ai-sdk.js BASE_URL generate|stream MESSAGE... holds a conversation, and prints the answers.
import { createOpenResponses } from "@ai-sdk/open-responses";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, mode, ...questions] = process.argv.slice(2);
const outlast = createOpenResponses({ name: "outlast", url: `${baseURL}/responses` });
const weather = tool({ inputSchema: z.object({ city: z.string() }), execute: () => "rain" });
const ask = mode === "stream" ? streamText : generateText;

const messages = [];
const answers = [];
for (const content of questions) {
  messages.push({ role: "user", content });
  const result = await ask({
    model: outlast("shop"),
    messages,
    tools: { weather },
    stopWhen: stepCountIs(5),
  });
  answers.push(await result.text);
  messages.push(...(await result.responseMessages));
}
console.log(JSON.stringify(answers));
