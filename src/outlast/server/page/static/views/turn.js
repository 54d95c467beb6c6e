// One turn: what was said, what came of it, and a footer with its usage, timeline and changes.

import { loadCheckpoint } from "../commands.js";
import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { reveal } from "../scrolling.js";
import { changeLocal, hostNow, localOf, state } from "../state.js";
import { changes } from "./changes.js";
import { button, copyButton, fold, icon } from "./controls.js";
import { failure } from "./failure.js";
import { markdown } from "./markdown.js";
import { timeline } from "./timeline.js";
import { toolCall } from "./tool.js";

const ENDINGS = {
  steered: "Steered by the next message.",
  max_output_tokens: "The answer reached the token limit.",
  content_filter: "The provider's content filter stopped the answer.",
  max_steps: "The turn reached its limit of steps.",
  token_budget: "The turn used up its token budget.",
};

/** Gives a function that draws one turn, and does no work while nothing about it changes. */
export function turnView() {
  const texts = new Map();
  const tools = new WeakMap();
  let last = {};

  function text(key, source, growing) {
    if (!texts.has(key)) texts.set(key, markdown());
    return texts.get(key)(source, growing);
  }

  function part(each, turn, open) {
    if (each.type === "error") return earlierError(each);
    if (each.type === "tool") {
      if (each.waits_for) return toolCall(each, turn, open);
      if (!tools.has(each)) tools.set(each, toolCall(each, turn, open));
      return tools.get(each);
    }
    const latest = turn.parts.findLast((other) => other.type !== "error");
    const growing = !turn.ending && !each.superseded && (each === latest || each.type === "text");
    const body = text(each.key, each.text, growing);
    if (each.type === "text" && !each.superseded) return h("div.answer", { key: each.key }, body);
    return fold({ key: each.key, class: `aside ${each.type}` }, asideTitle(each, growing), body);
  }

  return (turn, open) => {
    const local = localOf(turn.id);
    const same = last.turn === turn && last.local === local && last.open === open;
    if (same && turn.ending) return last.drawn;
    const said = turn.messages.map((each, place) =>
      each.role === "assistant" ? text(place, each.text, false) : message(each),
    );
    const reply = turn.agent && [
      h("h2.unseen", null, `${turn.agent} replied`),
      turn.parts.map((each) => part(each, turn, open)),
      outcome(turn),
      footer(turn, local),
      local.timeline && timeline(turn),
      local.changes && changes(local.checkpoint),
    ];
    const drawn = h("article.turn", { key: turn.id, "data-status": turn.status }, said, reply);
    last = { turn, local, open, drawn };
    return drawn;
  };
}

export function message({ role, text, attachments = [] }) {
  return h(
    "div.message",
    null,
    role === "user" ? h("h2.unseen", null, "Message") : h("h2.label", null, role),
    h("p", { dir: "auto" }, text),
    attachments.map((name) => h("span.attachment", null, name)),
  );
}

function asideTitle({ type, superseded }, growing) {
  if (type === "text") return "Superseded text";
  if (superseded) return "Superseded reasoning";
  return growing ? "Reasoning…" : "Reasoning";
}

function earlierError({ key, message, failed, attempt, times }) {
  const lead = failed && h("strong", null, `Attempt ${attempt} failed. `);
  const text = h("span", null, lead, message, times > 1 && ` (${times} times)`);
  return h("p.notice.earlier-error", { key }, icon(failed ? "alert" : "retry"), text);
}

function outcome(turn) {
  const { ending } = turn;
  if (!ending) return h("p.notice.activity", null, icon("spinner"), activity(turn));
  if (ending.failure) return failure(turn);
  if (ending.status === "completed") return null;
  const why = ending.status === "cancelled" ? `Stopped by ${ending.by}.` : ENDINGS[ending.reason];
  return h("p.notice", null, icon("stop"), why);
}

function activity(turn) {
  if (state.unreachable.size) return "Waiting for the host…";
  if (state.transcript.stopping === "cancel") return "Stopping…";
  if (state.transcript.stopping === "steer") return "Steering at the next safe point…";
  if (turn.status === "queued") return "Waiting for a worker…";
  if (!turn.waiting_until) return "Working…";
  const seconds = Math.max(1, Math.ceil((turn.waiting_until - hostNow()) / 1000));
  return `Asking the model again in ${seconds} s…`;
}

function footer(turn, local) {
  const toggle = (panel, label, symbol, onOpen) => {
    const onclick = ({ currentTarget }) => {
      reveal(() => currentTarget.closest(".turn")?.querySelector(`.${panel}`));
      if (!local[panel]) onOpen?.(turn);
      changeLocal(turn.id, { [panel]: !local[panel] });
    };
    return button(
      "quiet",
      { "aria-expanded": String(!!local[panel]), onclick },
      icon(symbol),
      label,
    );
  };
  const answer = turn.parts.filter((each) => each.type === "text" && !each.superseded);
  const whole = turn.ending && answer.map((each) => each.text).join("\n\n");
  return h(
    "div.turn-footer",
    null,
    toggle("timeline", "Timeline", "timeline"),
    turn.checkpoint && toggle("changes", "Changes", "files", loadCheckpoint),
    whole && copyButton("Copy answer", whole),
    h("span.usage", null, usage(turn)),
  );
}

function usage({ usage: tokens, ending, active_ms, attempt }) {
  const part = (total, name, share, shareName) =>
    `${count(total)} ${name}${share ? ` (${count(share)} ${shareName})` : ""}`;
  const input = part(tokens.input_tokens, "in", tokens.cached_tokens, "cached");
  const output = part(tokens.output_tokens, "out", tokens.reasoning_tokens, "reasoning");
  const facts = [
    attempt > 1 && `${attempt} attempts`,
    ending && duration(active_ms),
    tokens.input_tokens + tokens.output_tokens > 0 && `Tokens: ${input}, ${output}`,
  ];
  return facts.filter(Boolean).join(" · ");
}
