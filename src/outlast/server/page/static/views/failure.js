// A failed turn's cause, in place, with Try Again for as long as the host says that it is resumable.

import { cancel, isInFlight, retry } from "../commands.js";
import { h } from "../dom.js";
import { changeLocal, localOf, may } from "../state.js";
import { button, deliberate, icon, needs } from "./controls.js";
import { argumentsOf, nameOf } from "./tool.js";

const TITLES = {
  tool_outcome_unknown: "A tool may or may not have run",
  tool_call_interrupted: "A tool call was cut off",
  crash_loop: "This turn keeps crashing its host",
};

const RESOLUTIONS = [
  [
    "continue",
    "Go on without knowing",
    "The model is told that the outcome is unknown. Risk: the work may be left undone, or the model may ask for it again.",
  ],
  ["rerun", "Run it again", "Risk: if the first run took effect, it happens twice."],
  [
    "result",
    "Give the result that I have verified",
    "The tool does not run. Risk: the model takes what you write as fact.",
  ],
];

export function failure(turn) {
  const { code, message } = turn.ending.failure;
  const title = Object.hasOwn(TITLES, code) ? TITLES[code] : "This turn failed";
  return h(
    "div.card.failure",
    { role: "group", "aria-label": "Failure" },
    h("h3", null, icon("alert"), h("span", null, title), h("code.failure-code", null, code)),
    h("p.cause", null, message),
    turn.resumable ? remedies(turn) : h("p.hint", null, "It was given up, and cannot be retried."),
  );
}

function remedies(turn) {
  const unknown = turn.parts.filter((part) => turn.unknown_calls.includes(part.key));
  const permission = unknown.length ? "resolve" : "chat";
  const busy = isInFlight(turn);
  const off = busy || !may(permission);
  const choices = unknown.map((call) => [call, choiceFor(turn, call)]);
  const unwritten = choices.some(([, { kind, result }]) => kind === "result" && !result.trim());
  const tryAgain = () => {
    const given = unknown.map((call) => {
      const { kind, result } = choiceFor(turn, call);
      return [call.key, kind === "result" ? { result } : kind];
    });
    retry(turn, given.length ? Object.fromEntries(given) : undefined);
  };
  return [
    choices.map(([call, choice]) => resolutions(turn, call, choice, off)),
    h(
      "div.actions",
      null,
      button(
        "primary",
        { off: off || unwritten, onclick: deliberate(tryAgain) },
        icon(busy ? "spinner" : "retry"),
        "Try Again",
      ),
      button("plain", { off: off || !may("chat"), onclick: () => cancel(turn) }, "Give up"),
      h("span.hint", null, "Continues this turn. Finished tools do not run again."),
    ),
    !may(permission) && needs(permission, unknown.length ? "decide about this call" : "retry"),
  ];
}

// A choice holds for one attempt only: "run it again" must never be preselected.
const fieldFor = (turn, call) => `choice ${turn.attempt} ${call.key}`;
const choiceFor = (turn, call) =>
  localOf(turn.id)[fieldFor(turn, call)] ?? { kind: "continue", result: "" };

function resolutions(turn, call, choice, off) {
  const name = fieldFor(turn, call);
  const choose = (fields) =>
    changeLocal(turn.id, { [name]: { ...choiceFor(turn, call), ...fields } });
  const options = RESOLUTIONS.map(([kind, title, risk]) =>
    h(
      "label.option",
      null,
      h("input", {
        type: "radio",
        name,
        checked: kind === choice.kind,
        onchange: () => choose({ kind }),
      }),
      h("span", null, h("strong", null, title), h("span.hint", null, risk)),
    ),
  );
  const result = h("textarea", {
    rows: "2",
    "aria-label": `Verified result of ${call.name}`,
    placeholder: "What the tool would have answered",
    value: choice.result,
    oninput: ({ target }) => choose({ result: target.value }),
  });
  return h(
    "fieldset",
    { key: name, disabled: off },
    h("legend", null, "What should happen with ", h("code", null, nameOf(call)), "?"),
    argumentsOf(call),
    options,
    choice.kind === "result" && result,
  );
}
