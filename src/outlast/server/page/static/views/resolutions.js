// What a person can decide about a call before a retry. The host says which choices a call has.

import { h } from "../dom.js";
import { draftOf } from "../drafts.js";
import { changeLocal, localOf } from "../state.js";
import { field, icon } from "./controls.js";
import { argumentsOf, decided, nameOf } from "./tool.js";

const CHOICES = {
  continue: [
    "Go on without knowing",
    "The model is told that the outcome is unknown. Risk: the work may be left undone, or the model may ask for it again.",
  ],
  rerun: ["Run it again", "Risk: if the first run took effect, it happens twice."],
  ask_again: ["Ask for it again", "Risk: if it ran after the backup, it can happen twice."],
  failed: [
    "Treat it as failed",
    "The step raises an error in the workflow. Risk: if it took effect, the workflow does not know.",
  ],
  result: [
    "Give the result that I have verified",
    "The tool does not run. Risk: what you write is taken as fact.",
  ],
  leave: [
    "Leave it as it is",
    "The turn goes on only if the code makes this call again, as after a rollback.",
  ],
  waive: [
    "Accept the new code without it",
    "Risk: if the new code does the same work in another call, it happens twice.",
  ],
};
const PRESELECTED = ["continue", "leave"]; // neither runs anything, or asserts anything

// A choice holds for one attempt only: "run it again" must never be preselected.
const choiceName = (turn, call) => `choice ${turn.attempt} ${call.key}`;
const resultName = (call) => `result ${call.key}`;
const chosen = (turn, call) =>
  localOf(turn.id)[choiceName(turn, call)] ?? call.choices.find((c) => PRESELECTED.includes(c));

const asResolution = (choice) => (["waive", "ask_again"].includes(choice) ? "rerun" : choice);

/** As the API takes it, or "leave" for none. Undefined until the person has said enough. */
export function resolutionOf(turn, call) {
  const choice = chosen(turn, call);
  if (choice !== "result") return asResolution(choice);
  const result = draftOf(resultName(call));
  return result.trim() ? { result } : undefined;
}

export function choices(turn, call, disabled) {
  const name = choiceName(turn, call);
  const options = call.choices.map((choice) => {
    const [title, risk] = CHOICES[choice];
    const onchange = () => changeLocal(turn.id, { [name]: choice });
    return h(
      "label.option",
      null,
      h("input", { type: "radio", name, checked: choice === chosen(turn, call), onchange }),
      h("span", null, h("strong", null, title), h("span.hint", null, risk)),
    );
  });
  const result = field("textarea", resultName(call), {
    rows: "2",
    "aria-label": `Verified result of ${call.name}`,
    placeholder: "What the tool would have answered",
  });
  return h(
    "fieldset",
    { key: name, disabled },
    h("legend", null, "What should happen with ", h("code", null, nameOf(call)), "?"),
    argumentsOf(call),
    options,
    chosen(turn, call) === "result" && result,
  );
}

/** Tells someone whose retry came too late what was decided instead. */
export function overruled(turn) {
  const { attempt, resolutions } = localOf(turn.id).tooLate ?? {};
  if (!attempt) return null;
  const instead = turn.parts.flatMap((call) =>
    (call.decisions ?? [])
      .filter((each) => each.attempt === attempt && !isSame(each, resolutions?.[call.key]))
      .map((each) => `For ${nameOf(call)}, ${decided(each)}.`),
  );
  if (turn.abandoned_by && turn.attempt === attempt) {
    instead.push(`${turn.abandoned_by} gave the turn up.`);
  }
  const words = `Another decision came first, so yours was not used. ${instead.join(" ")}`;
  return instead.length > 0 && h("p.problem", { role: "alert" }, icon("alert"), words);
}

function isSame({ choice, result }, resolution) {
  return choice === "result" ? result === resolution?.result : asResolution(choice) === resolution;
}
