// Where messages are written. While a turn runs it offers Stop, Queue and Steer.

import { attach } from "../attachments.js";
import { cancel, isInFlight } from "../commands.js";
import { h } from "../dom.js";
import { attachmentsOf, chooseAgent, draftOf, isServed, recipient } from "../drafts.js";
import { setAttachments, setDraft } from "../drafts.js";
import { size } from "../format.js";
import { send, unsent } from "../outbox.js";
import { goToEnd } from "../scrolling.js";
import { change, current, may, state } from "../state.js";
import { button, deliberate, icon, iconButton, needs } from "./controls.js";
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
    canWrite() ? [successor(), form()] : !state.missing && whyNoForm(),
  );
}

export const canWrite = () => may("chat") && !state.missing && !current()?.parent_id;

function whyNoForm() {
  if (!current()?.parent_id) return needs("chat", "send messages");
  const words = "Another agent started this conversation, so it takes no messages.";
  return h("div.hint.needs", null, words, may("chat") && stopButton());
}

/** For a conversation whose agent has been renamed or removed. */
function successor() {
  const gone = state.transcript?.agent;
  if (!gone || isServed(gone)) return null;
  const options = state.agents.map(({ name }) =>
    h("option", { key: name, selected: name === recipient() }, name),
  );
  const select = h("select", { onchange: ({ target }) => chooseAgent(target.value) }, options);
  return h("label.hint.successor", null, `This host no longer has ${gone}. Write to `, select);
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
  const { conversationId } = state;
  const textarea = h("textarea", {
    id: "message",
    rows: "1",
    dir: "auto",
    "aria-label": "Message",
    "aria-describedby": "message-hint",
    placeholder: `Message ${recipient() ?? "the agent"}`,
    value: draftOf(conversationId),
    oninput: ({ target }) => setDraft(state.conversationId, target.value),
    onkeydown: onKey,
    onpaste: onPaste,
  });
  const off = !canSend();
  const sendAs = (look, key, ifBusy, ...label) =>
    button(look, { key, off, onclick: () => submit(ifBusy) }, label);
  const actions =
    state.transcript?.phase === "running"
      ? [
          stopButton(),
          sendAs("plain", "steer", "steer", "Steer"),
          sendAs("primary", "send", null, "Queue"),
        ]
      : sendAs("primary", "send", null, icon("up"), "Send");
  const note = hint();
  const hintProps = { id: "message-hint", class: !note && "keys" };
  return h(
    "div.composer",
    { class: state.dragging && "dragging" },
    attached(),
    textarea,
    h(
      "div.composer-row",
      null,
      attachButton(),
      h("span.hint", hintProps, note ?? "Enter sends. Shift+Enter adds a line."),
      actions,
    ),
  );
}

function hint() {
  if (state.dragging) return "Drop files to attach them.";
  if (state.readingFiles) return "Reading files…";
  const head = state.transcript?.turns[state.transcript.head];
  if (head?.held && !may("resolve")) {
    return "A new message is refused until someone has decided about the turn above.";
  }
  if (head?.unknown_calls.length && !may("resolve")) {
    return "A new message is refused until someone has decided about the call above.";
  }
  return HINTS[current()?.phase];
}

function stopButton() {
  const { transcript } = state;
  const head = transcript?.phase === "running" && transcript.turns[transcript.head];
  if (!head) return null;
  const off = isInFlight(head) || transcript.stopping === "cancel";
  const onclick = deliberate(() => cancel(head));
  return button("plain", { key: "stop", off, onclick }, icon("stop"), "Stop");
}

function attachButton() {
  const onchange = ({ target }) => {
    attach([...target.files]);
    target.value = ""; // or the same file could not be chosen again
  };
  const onclick = () => document.getElementById("files").click();
  return [
    h("input", { id: "files", type: "file", multiple: true, hidden: true, onchange }),
    iconButton("clip", "Attach files", { onclick }),
  ];
}

function attached() {
  const place = state.conversationId;
  const items = attachmentsOf(place).map((file) => {
    const remove = () =>
      setAttachments(
        place,
        attachmentsOf(place).filter((f) => f !== file),
      );
    return h(
      "li.attachment",
      null,
      h("bdi", null, file.name),
      h("span.muted", null, size(file.bytes)),
      iconButton("close", `Remove ${file.name}`, { onclick: deliberate(remove) }),
    );
  });
  return items.length > 0 && h("ul.attached", { "aria-label": "Attachments" }, items);
}

function canSend() {
  const place = state.conversationId;
  return !state.readingFiles && (draftOf(place).trim() !== "" || attachmentsOf(place).length > 0);
}

function onPaste(event) {
  const { files, types } = event.clipboardData;
  // Office programs add a picture of the text that was copied.
  if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach([...files]);
}

function onKey(event) {
  const typesOnScreen = matchMedia("(pointer: coarse)").matches;
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || typesOnScreen) return;
  event.preventDefault();
  submit(event.ctrlKey || event.metaKey ? "steer" : undefined);
}

function submit(ifBusy) {
  if (!canSend()) return;
  // "queue" on a conversation that waits for a person would wait too, against what the hint says.
  const waitsForPerson = ["failed", "awaiting"].includes(current()?.phase);
  send(ifBusy ?? (waitsForPerson && unsent().length === 0 ? "reject" : "queue"));
  document.getElementById("message").value = ""; // now, so that the next keystroke starts afresh
  goToEnd();
}
