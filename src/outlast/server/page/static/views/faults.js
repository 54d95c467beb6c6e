// The controls of `outlast run --faults`.

import { armFault } from "../commands.js";
import { h } from "../dom.js";
import { may, state } from "../state.js";
import { button, icon, needs } from "./controls.js";

const FAULTS = [
  ["fail", "Fail", "The provider refuses the call. The turn fails until you press Try Again."],
  ["drop", "Drop", "The connection breaks in mid-answer. The host asks again by itself."],
  ["cut", "Cut a tool call", "The next tool call loses half its arguments. It does not run."],
];

export function faultControls() {
  const allowed = may("all_owners");
  const buttons = FAULTS.map(([fault, label, title]) => {
    const armed = state.faults.armed === fault;
    const onclick = () => armFault(armed ? null : fault);
    return button("plain", { "aria-pressed": String(armed), title, off: !allowed, onclick }, label);
  });
  return h(
    "div.faults",
    { role: "group", "aria-label": "Break the next model call" },
    h("span.faults-title", null, icon("bolt"), "Next model call"),
    buttons,
    !allowed && needs("all_owners", "inject a fault"),
  );
}
