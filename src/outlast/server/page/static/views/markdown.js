// Markdown as elements, built from the parser's tokens. HTML in it stays text, and no image loads.

import { h } from "../dom.js";
import { Lexer } from "../vendor/marked.js";
import { copyButton, preformatted } from "./controls.js";

const SAFE_SCHEMES = ["http:", "https:", "mailto:"];
const ENTITIES = {
  amp: "&",
  apos: "'",
  copy: "©",
  gt: ">",
  lt: "<",
  mdash: "—",
  nbsp: "\u00a0",
  quot: '"',
};
const MOST_DEPTH = 40;
const UNSETTLED_TOKENS = 3; // more text can still change the last block, and join it to the one before

const parse = (text) => Lexer.lex(text, { gfm: true, breaks: true });

/** Gives a function that draws one growing text. While it grows, only its end is parsed again. */
export function markdown() {
  let settled = "";
  let blocks = [];
  let last = {};
  return (source, growing) => {
    if (source === last.source && growing === last.growing) return last.drawn;
    const text = source.replace(/\r\n?/g, "\n");
    // A link's definition may come after it, so the finished text is parsed as a whole.
    if (!growing || !text.startsWith(settled)) [settled, blocks] = ["", []];
    let drawn;
    try {
      const tokens = parse(text.slice(settled.length));
      let done = 0;
      while (growing && done < tokens.length - UNSETTLED_TOKENS) {
        if (!text.startsWith(tokens[done].raw, settled.length)) break;
        blocks.push(element(tokens[done], 0));
        settled += tokens[done++].raw;
      }
      drawn = h("div.markdown", null, blocks, elements(tokens.slice(done), 0));
    } catch {
      drawn = h("div.markdown", null, h("p.verbatim", null, text)); // nested too deeply to parse
    }
    last = { source, growing, drawn };
    return drawn;
  };
}

const elements = (tokens, depth) => tokens.map((token) => element(token, depth));

function element(token, depth) {
  if (depth > MOST_DEPTH) return token.raw;
  const inner = (parent = token) => elements(parent.tokens, depth + 1);
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "text":
      return token.tokens ? inner() : decoded(token.text);
    case "escape":
      return token.text;
    case "paragraph":
      return h("p", null, inner());
    case "heading": // one level for all, since a model's levels would break the page's outline
      return h("h3", { class: `size${token.depth}` }, inner());
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, inner());
    case "br":
    case "hr":
      return h(token.type);
    case "codespan":
      return h("code", null, token.text);
    case "code":
      return codeBlock(token);
    case "list": {
      const items = token.items.map((item) => h("li", { class: item.task && "task" }, inner(item)));
      return token.ordered ? h("ol", { start: token.start }, items) : h("ul", null, items);
    }
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return table(token, inner);
    case "link":
      return link(token.autolink ? token.href : decoded(token.href), inner());
    case "image":
      return link(decoded(token.href), `Image: ${token.text || "no description"}`);
    default:
      return token.block ? h("p.verbatim", null, token.raw.trimEnd()) : token.raw;
  }
}

function codeBlock({ lang, text }) {
  const name = h("span", null, lang?.split(/\s/)[0] || "text");
  const bar = h("div.code-bar", null, name, copyButton("Copy code", text));
  return h("div.code", null, bar, preformatted(h("code", null, text)));
}

function table({ header, rows }, inner) {
  const row = (tag, cells) =>
    h(
      "tr",
      null,
      cells.map((cell) => h(tag, { class: cell.align }, inner(cell))),
    );
  const body = h(
    "tbody",
    null,
    rows.map((cells) => row("td", cells)),
  );
  const whole = h("table", null, h("thead", null, row("th", header)), body);
  return h("div.table", { tabindex: "0" }, whole);
}

function link(target, label) {
  const url = URL.canParse(target) && new URL(target);
  if (!url || !SAFE_SCHEMES.includes(url.protocol)) return label;
  return h(
    "a",
    { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" },
    label,
  );
}

function decoded(text) {
  return text.replace(/&([a-z]+);/g, (whole, name) =>
    Object.hasOwn(ENTITIES, name) ? ENTITIES[name] : whole,
  );
}
