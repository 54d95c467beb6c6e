// node openai.js BASE_URL parse|stream SCENARIO prints what the scenario returns, as JSON.
import OpenAI from "openai";
import { zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const [baseURL, mode, scenario] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey: "unused" });
const tools = [zodResponsesFunction({ name: "weather", parameters: z.object({ city: z.string() }) })];
const text = { format: zodTextFormat(z.object({ results: z.array(z.string()) }), "report") };

function ask(fields) {
  const body = { model: "shop", ...fields };
  return mode === "stream"
    ? client.responses.stream(body).finalResponse()
    : client.responses.parse(body);
}

const scenarios = {
  async conversation() {
    const first = await ask({ input: "look_up, weather", tools });
    const call = first.output.at(-1);
    const second = await ask({
      input: [{ type: "function_call_output", call_id: call.call_id, output: "rain" }],
      previous_response_id: first.id,
      tools,
    });
    const third = await ask({ input: "refund", previous_response_id: second.id });
    const request = third.output.at(-1);
    const last = await ask({
      input: [{ type: "mcp_approval_response", approval_request_id: request.id, approve: true }],
      previous_response_id: third.id,
      text,
    });
    return [call.parsed_arguments, second.output_text, last.output_parsed];
  },

  async interrupted() {
    const plain = await ask({ input: "Where is it?" });
    const departed = await ask({ input: "Where is it?", text });
    const continued = await ask({ input: "Where is it?", text });
    return [plain.output_text, departed.output_parsed, continued.output_parsed];
  },

  async retried() {
    const failed = await ask({ input: "Where is it?" });
    await client.post(`/responses/${failed.id}/retry`);
    const last = await client.responses.stream({ response_id: failed.id }).finalResponse();
    return [failed.status, last.status, last.output_text];
  },
};

console.log(JSON.stringify(await scenarios[scenario]()));
