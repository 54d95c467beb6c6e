// A failed turn's cause, in place, with Try Again for as long as the host says that it is resumable.

import { cancel, isInFlight, retry } from "../commands.js";
import { h } from "../dom.js";
import { may } from "../state.js";
import { button, deliberate, icon, needs, whose } from "./controls.js";
import { choices, resolutionOf } from "./resolutions.js";

const TITLES = {
  tool_outcome_unknown: "A tool may or may not have run",
  tool_call_interrupted: "A tool call was cut off",
  invalid_output: "The answer did not have the required shape",
  crash_loop: "This turn kept crashing its host",
  restored_from_backup: "This turn came back in a backup",
  workflow_error: "The workflow raised an exception",
  workflow_changed: "The workflow's code has changed",
};

export function failure(turn) {
  const { code, message } = turn.ending.failure;
  const title = Object.hasOwn(TITLES, code) ? TITLES[code] : "This turn failed";
  const over = `${turn.abandoned_by} gave it up, so it can no longer be retried.`;
  return h(
    "div.card.failure",
    { role: "group", "aria-label": "Failure" },
    h("h3", null, icon("alert"), h("span", null, title), h("code.failure-code", null, code)),
    h("p.cause", { dir: "auto" }, message),
    turn.resumable ? [whose(turn), remedies(turn)] : h("p.hint", null, over),
  );
}

function remedies(turn) {
  const unknown = turn.unknown_calls;
  const given = () => unknown.map((call) => [call.key, resolutionOf(turn, call)]);
  const decides = given().some(([, resolution]) => resolution !== "leave");
  const permission = decides || turn.held ? "resolve" : "chat";
  const isForStaff = unknown.length > 0 || turn.held;
  const mayGiveUp = may("chat") && (!isForStaff || may("resolve"));
  const busy = isInFlight(turn);
  const off = busy || !may(permission) || given().some(([, resolution]) => !resolution);
  const tryAgain = () => {
    const decided = given().filter(([, resolution]) => resolution !== "leave");
    retry(turn, decided.length ? Object.fromEntries(decided) : undefined);
  };
  const giveUp = { off: busy || !mayGiveUp, onclick: deliberate(() => cancel(turn)) };
  const hint = turn.held
    ? "Try Again continues from the backup. What was done after that can happen again."
    : "Try Again continues this turn. Finished tools do not run again.";
  return [
    unknown.map((call) => choices(turn, call, busy || !may("resolve"))),
    may(permission) && h("p.hint", null, hint),
    h(
      "div.actions",
      null,
      button(
        "primary",
        { off, onclick: deliberate(tryAgain) },
        icon(busy ? "spinner" : "retry"),
        "Try Again",
      ),
      button("plain", giveUp, "Give up"),
    ),
    isForStaff && !may("resolve")
      ? needs("resolve", turn.held ? "retry or give up" : "decide about this call, or give up,")
      : !may("chat") && needs("chat", decides ? "give up" : "retry or give up"),
  ];
}
