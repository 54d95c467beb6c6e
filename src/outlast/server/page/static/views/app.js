// The whole page: the chat, or the screen that stands before it.

import { attach } from "../attachments.js";
import { deleteConversation } from "../commands.js";
import { h } from "../dom.js";
import { signIn } from "../session.js";
import { change, current, isMine, ownerName, state } from "../state.js";
import { linkTo } from "../transcript.js";
import { canWrite, composer } from "./composer.js";
import { button, icon, iconButton } from "./controls.js";
import { conversation } from "./conversation.js";
import { operations } from "./operations/index.js";
import { brand, setMenu, sidebar, status } from "./sidebar.js";

export function app() {
  if (state.screen !== "chat") return h("main.entrance", null, banner(), entrance());
  const skip = () => document.querySelector("#message, #operations")?.focus();
  const skipLabel = state.section ? "Skip to Operations" : "Skip to the message box";
  const contents = state.section ? operations() : [conversation(), composer()];
  return h(
    "div.frame",
    { ondragover: onDrag, ondragleave: onDrag, ondrop: onDrag },
    !state.menuOpen && button("primary skip", { onclick: skip }, skipLabel),
    sidebar(),
    state.menuOpen && h("div.scrim", { onclick: () => setMenu(false) }),
    h("main.chat", { inert: state.menuOpen }, header(), banner(), contents),
  );
}

/** Left to itself, the browser would leave the page to show a dropped file. */
function onDrag(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  change({ dragging: event.type === "dragover" });
  if (event.type === "drop" && !state.section && canWrite()) attach([...event.dataTransfer.files]);
}

function header() {
  const { transcript, conversationId } = state;
  const { title: given, owner, parent_id } = current() ?? {};
  const title = conversationId ? given || "Conversation" : "New conversation";
  const back = "Back to the calling agent's conversation";
  const toParent = { href: linkTo(parent_id), "aria-label": back, title: back };
  const menu = { id: "open-menu", class: "quiet square narrow-only", onclick: () => setMenu(true) };
  const onclick = () => {
    const sure = confirm("Delete this conversation with all its turns? This cannot be undone.");
    if (sure) deleteConversation(conversationId);
  };
  return h(
    "div.top",
    null,
    iconButton("menu", "Show conversations", menu),
    parent_id && h("a.plain.square", toParent, icon("back")),
    h("h1", { dir: "auto" }, state.section ? "Operations" : title),
    owner && !isMine(current()) && h("span.agent-name", null, `Owner: ${ownerName(current())}`),
    transcript?.agent && h("span.agent-name", null, transcript.agent),
    transcript && status(transcript),
    transcript && canWrite() && iconButton("trash", "Delete this conversation", { onclick }),
  );
}

function banner() {
  if (state.unreachable.size === 0) return null;
  const why =
    [...state.unreachable.values()].find(Boolean) ?? "The host is out of reach. Nothing is lost.";
  return h(
    "p.banner",
    null,
    icon("spinner"),
    h("span", null, h("strong", null, "Reconnecting… "), why),
  );
}

function entrance() {
  if (state.screen === "loading") return h("h1.unseen", null, "Loading Outlast");
  if (state.screen === "key") return keyForm();
  return h(
    "div.gate",
    null,
    brand(),
    h("h1", null, "This host turned you away"),
    h("p", null, state.refusal),
  );
}

function keyForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    const { key, lasting } = event.target.elements;
    signIn(key.value.trim(), lasting.checked);
  };
  return h(
    "form.gate",
    { onsubmit },
    brand(),
    h("h1", null, "Sign in with an API key"),
    h(
      "p.hint",
      null,
      "Whoever runs this host prints a deployment's key with ",
      h("code", null, "outlast show --key"),
      ", or makes one with ",
      h("code", null, "outlast keys create"),
      ".",
    ),
    h("label.label", { for: "key" }, "API key"),
    h("input", { id: "key", name: "key", type: "password", autocomplete: "off", required: true }),
    state.refusal && h("p.problem", { role: "alert" }, icon("alert"), state.refusal),
    h(
      "label.check",
      null,
      h("input", { name: "lasting", type: "checkbox" }),
      "Remember on this device",
    ),
    button("primary", { type: "submit" }, "Sign in"),
  );
}
