// Follows a growing conversation while the reader is at its end, and holds still otherwise.

import { change, redraw, state } from "./state.js";

const NEAR_END_PX = 6;

let lastTop = 0;
let revealing = null;

const scroller = () => document.getElementById("scroller");
const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight <= NEAR_END_PX;

export function onScroll({ target: box }) {
  // Growth also moves the end away. Only the reader moves up.
  const awayFromEnd = !isAtEnd(box) && (state.awayFromEnd || box.scrollTop < lastTop);
  lastTop = box.scrollTop;
  if (awayFromEnd !== state.awayFromEnd) change({ awayFromEnd });
}

/** Whoever opens a fold or a panel wants to read it: it comes into view, and then stays put. */
export function reveal(find) {
  revealing = find;
  redraw();
}

export function goToEnd() {
  change({ awayFromEnd: false });
}

export function keepingPlace(draw) {
  const first = document.querySelector(".turn");
  const offset = first?.getBoundingClientRect().top;
  draw();
  const box = scroller();
  if (!box) return;
  if (revealing) {
    revealing()?.scrollIntoView({ block: "nearest" });
    revealing = null;
    change({ awayFromEnd: !isAtEnd(box) });
  } else if (!state.awayFromEnd) {
    box.scrollTop = box.scrollHeight;
    lastTop = box.scrollTop;
  } else if (first?.isConnected && first !== document.querySelector(".turn")) {
    box.scrollTop += first.getBoundingClientRect().top - offset; // earlier turns came in above
  }
}
