// A turn's timeline: for each attempt, a bar for every model call, tool and wait, on one scale.

import { h } from "../dom.js";
import { duration, when } from "../format.js";
import { hostNow } from "../state.js";

export function timeline(turn) {
  const now = hostNow();
  const lengthOf = ({ start, end }) => Math.max(0, (end ?? now) - start);
  const scaleMs = Math.max(1, ...turn.timeline.map(lengthOf));

  const row = (span, attempt) => {
    const place = {
      "--from": Math.min(1, (span.start - attempt.start) / scaleMs),
      "--share": lengthOf(span) / scaleMs,
    };
    const instant = span.end === span.start && (span.kind === "recovery" || !span.troubled);
    return h(
      "li.span",
      { class: `${span.kind}-span${span.troubled ? " troubled" : ""}` },
      h("span.span-text", null, h("strong", null, span.label), " ", h("span", null, span.note)),
      h("span.track", null, h("span.bar", place)),
      h("span.span-time", null, instant ? "" : duration(lengthOf(span))),
    );
  };

  const attempts = turn.timeline.map((attempt) => {
    const how = attempt.number === 1 ? "sent" : "retried";
    const facts = `${how} by ${attempt.by}, ${when(attempt.start)} · ${attempt.status ?? "running"}`;
    return [
      h(
        "div.attempt",
        null,
        h("span", null, h("strong", null, `Attempt ${attempt.number}`), ` · ${facts}`),
        h("strong.span-time", null, duration(lengthOf(attempt))),
      ),
      h(
        "ol",
        null,
        attempt.spans.map((span) => row(span, attempt)),
      ),
    ];
  });
  const id = h("p.hint.turn-id", null, h("code", null, turn.id));
  return h("div.panel.timeline", { role: "group", "aria-label": "Timeline" }, attempts, id);
}
