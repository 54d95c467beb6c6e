// The list of conversations with their status, its filter, and who is signed in.

import { hasKey } from "../api.js";
import { h } from "../dom.js";
import { when } from "../format.js";
import { extendList, filterList } from "../list.js";
import { signOut } from "../session.js";
import { change, state } from "../state.js";
import { linkTo } from "../transcript.js";
import { button, icon, iconButton } from "./controls.js";

const PHASES = {
  running: ["Running", "busy"],
  failed: ["Failed", "bad"],
  awaiting: ["Needs an answer", "warn"],
};

let last = { inputs: [] };

export function status(phase) {
  const [label, tone] = PHASES[phase] ?? [];
  return label && h("span.status", { class: tone }, label);
}

export function setMenu(menuOpen) {
  change({ menuOpen });
  requestAnimationFrame(() =>
    document.getElementById(menuOpen ? "close-menu" : "open-menu").focus(),
  );
}

export function sidebar() {
  const { me, needsPerson } = state;
  const filter = (label, value) =>
    button(
      "segment",
      { "aria-pressed": String(needsPerson === value), onclick: () => filterList(value) },
      label,
    );
  const close = {
    id: "close-menu",
    class: "quiet square narrow-only",
    onclick: () => setMenu(false),
  };
  return h(
    "nav.sidebar",
    { "aria-label": "Conversations", class: state.menuOpen && "open" },
    h("div.brand", null, brand(), iconButton("close", "Close the list", close)),
    h("a.plain.new", { href: linkTo(null), onclick: closeMenu }, icon("plus"), "New conversation"),
    h(
      "div.segments",
      { role: "group", "aria-label": "Filter" },
      filter("All", false),
      filter("Needs a person", true),
    ),
    list(),
    h(
      "div.account",
      null,
      h(
        "span",
        { title: `Permissions: ${me.permissions.join(", ")}` },
        [me.owner, me.name].filter(Boolean).join(" / "),
      ),
      hasKey() && button("quiet", { onclick: signOut }, "Sign out"),
    ),
  );
}

export function brand() {
  return h(
    "span.wordmark",
    null,
    h("img", { src: "page/icon.svg", alt: "", width: "24", height: "24" }),
    "Outlast",
  );
}

const closeMenu = () => change({ menuOpen: false });

function list() {
  const inputs = [state.conversations, state.conversationId];
  if (inputs.some((each, place) => each !== last.inputs[place])) {
    last = { inputs, drawn: h("div.list", null, listContents()) };
  }
  return last.drawn;
}

function listContents() {
  const { conversations } = state;
  if (!conversations) return h("p.hint", null, "Loading…");
  if (conversations.length === 0) {
    return h(
      "p.hint",
      null,
      state.needsPerson ? "Nothing needs a person." : "No conversations yet.",
    );
  }
  const more = state.listHasMore && button("quiet", { onclick: extendList }, "Show more");
  return [h("ul", null, conversations.map(entry)), more];
}

function entry({ id, title, agent, owner, phase, updated_at }) {
  const facts = [
    owner !== state.me.owner && owner,
    state.agents.length > 1 && agent,
    when(updated_at),
  ];
  const current = id === state.conversationId;
  const link = h(
    "a",
    { href: linkTo(id), "aria-current": current && "page", onclick: closeMenu },
    h("span.entry-title", { dir: "auto" }, title || "Untitled"),
    h("span.entry-facts", null, h("span", null, facts.filter(Boolean).join(" · ")), status(phase)),
  );
  return h("li", { key: id }, link);
}
