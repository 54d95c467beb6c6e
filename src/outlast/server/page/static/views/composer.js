// Where messages are written. While a turn runs it offers Stop, Queue and Steer.

import { cancel, isInFlight } from "../commands.js";
import { h } from "../dom.js";
import { draftOf, send, setDraft, unsent } from "../outbox.js";
import { goToEnd } from "../scrolling.js";
import { change, may, state } from "../state.js";
import { button, icon, iconButton, needs } from "./controls.js";
import { faultControls } from "./faults.js";

const HINTS = {
  running: "Steer interrupts this turn. Queue waits for its end.",
  failed: "A new message gives up on the failed turn.",
  awaiting: "A new message skips the calls that are waiting.",
};

export function composer() {
  const toEnd = { class: "plain square to-end", onclick: goToEnd };
  return h(
    "div.dock",
    null,
    state.awayFromEnd && state.transcript && iconButton("down", "Go to the latest", toEnd),
    state.problem && problem(),
    state.faults && faultControls(),
    !state.missing && (may("chat") ? form() : needs("chat", "send messages")),
  );
}

function problem() {
  const dismiss = iconButton("close", "Dismiss", { onclick: () => change({ problem: "" }) });
  return h(
    "div.problem",
    { role: "alert" },
    icon("alert"),
    h("span", null, state.problem),
    dismiss,
  );
}

function form() {
  const { conversationId, transcript } = state;
  const running = transcript?.phase === "running";
  const head = running && transcript.turns[transcript.head];
  const empty = !draftOf(conversationId).trim();
  const textarea = h("textarea", {
    id: "message",
    rows: "1",
    dir: "auto",
    "aria-label": "Message",
    "aria-describedby": "message-hint",
    placeholder: `Message ${(conversationId ? transcript?.agent : state.agent) || "the agent"}`,
    value: draftOf(conversationId),
    oninput: ({ target }) => setDraft(state.conversationId, target.value),
    onkeydown: onKey,
  });
  const stopping = head && (isInFlight(head) || transcript.stopping === "cancel");
  const actions = running
    ? [
        head &&
          button(
            "plain",
            { key: "stop", off: stopping, onclick: () => cancel(head) },
            icon("stop"),
            "Stop",
          ),
        button("plain", { key: "steer", off: empty, onclick: () => submit("steer") }, "Steer"),
        button("primary", { key: "send", off: empty, onclick: () => submit() }, "Queue"),
      ]
    : button(
        "primary",
        { key: "send", off: empty || !canSend(), onclick: () => submit() },
        icon("up"),
        "Send",
      );
  const hint = HINTS[transcript?.phase];
  return h(
    "div.composer",
    null,
    textarea,
    h(
      "div.composer-row",
      null,
      h(
        "span.hint",
        { id: "message-hint", class: !hint && "keys" },
        hint ?? "Enter sends. Shift+Enter adds a line.",
      ),
      actions,
    ),
  );
}

/** A new conversation has no id to send a second message to until its first is accepted. */
const canSend = () => (state.conversationId ? state.transcript !== null : unsent().length === 0);

function onKey(event) {
  const typesOnScreen = matchMedia("(pointer: coarse)").matches;
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || typesOnScreen) return;
  event.preventDefault();
  submit(event.ctrlKey || event.metaKey ? "steer" : undefined);
}

function submit(ifBusy) {
  const text = draftOf(state.conversationId).trim();
  if (!text || !canSend()) return;
  // "queue" on a conversation that waits for a person would wait too, against what the hint says.
  const waitsForPerson = ["failed", "awaiting"].includes(state.transcript?.phase);
  send(text, ifBusy ?? (waitsForPerson && unsent().length === 0 ? "reject" : "queue"));
  document.getElementById("message").value = ""; // now, so that the next keystroke starts afresh
  goToEnd();
}
