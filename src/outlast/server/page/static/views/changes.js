// What a turn did to its workspace: its checkpoint's diff.

import { h } from "../dom.js";
import { plural } from "../format.js";
import { icon, preformatted } from "./controls.js";

const MOST_LINES = 3000;
const LOOKS = { "+": "added", "-": "removed", "@": "hunk" };

export function changes(checkpoint) {
  return h("div.panel.changes", { role: "group", "aria-label": "Changes" }, contents(checkpoint));
}

function contents(checkpoint) {
  if (!checkpoint) return h("p.notice", null, icon("spinner"), "Loading the checkpoint…");
  if (checkpoint.refusal) return h("p.hint", null, checkpoint.refusal);
  if (checkpoint.files.length === 0) return h("p.hint", null, "This turn changed no files.");
  const lines = checkpoint.diff.trimEnd().split("\n");
  const hidden = lines.length - MOST_LINES;
  return [
    h("div.label", null, `${plural(checkpoint.files.length, "file")} changed`),
    preformatted(h("div.diff", null, coloured(lines.slice(0, MOST_LINES)))),
    hidden > 0 &&
      h("p.hint", null, `${plural(hidden, "more line")}: see outlast checkpoints diff.`),
  ];
}

function coloured(lines) {
  let inHeader = true;
  return lines.map((line) => {
    if (line.startsWith("diff ")) inHeader = true;
    if (line.startsWith("@@")) inHeader = false;
    return h("span", { class: inHeader ? "file" : LOOKS[line[0]] }, `${line}\n`);
  });
}
