// A ranking whose rows slide to their new places. A key keeps its element, and the style sheet does the moving.

import { $, element, number } from "./text.js";

let rows = new Map();

function movement(key, place, earlier) {
  const before = earlier?.places.findIndex(([other]) => other === key) ?? place;
  if (before < 0) return ["new", "new"];
  return before > place ? ["up", `▲ ${before - place}`] : before < place ? ["down", `▼ ${place - before}`] : ["", ""];
}

export function ranking({ places }, earlier) {
  const greatest = Math.max(...places.map(([, value]) => Math.abs(value))) || 1;
  const kept = new Map();
  places.forEach(([key, value], place) => {
    const id = kept.has(key) ? place : key; // a key may hold several places
    const row = rows.get(id) ?? $("#ranking").appendChild(element("li", "",
      element("i"), element("span", "key"), element("span", "track", element("span", "bar")), element("b"), element("em")));
    const [rank, name, , amount, moved] = row.children;
    [rank.textContent, name.textContent] = [place + 1, key];
    amount.textContent = value === null ? "NULL" : number(value);
    [moved.className, moved.textContent] = movement(key, place, earlier);
    row.style.setProperty("--place", place);
    row.style.setProperty("--share", Math.abs(value) / greatest);
    row.ariaPosInSet = place + 1;
    kept.set(id, row);
  });
  for (const [id, row] of rows) if (!kept.has(id)) row.remove();
  rows = kept;
  $("#ranking").style.setProperty("--places", places.length);
  $("#ranking").style.setProperty("--digits", Math.max(...[...rows.values()].map((row) => row.children[3].textContent.length)));
}
