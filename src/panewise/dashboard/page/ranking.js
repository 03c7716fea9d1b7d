// A ranking whose rows slide to their new places. A key keeps its element, and the style sheet does the moving.

import { $, element, number } from "./text.js";

let rows = new Map();

function movement(key, place, earlier) {
  const before = earlier?.places.findIndex(([other]) => other === key) ?? place;
  if (before < 0) return ["new", "new"];
  return before > place ? ["up", `▲ ${before - place}`] : before < place ? ["down", `▼ ${place - before}`] : ["", ""];
}

function newRow() {
  const track = element("span", "track", element("span", "bar"));
  return element("li", "", element("i"), element("span", "key"), track, element("b"), element("em"));
}

export function ranking({ places }, earlier) {
  const greatest = Math.max(...places.map(([, value]) => Math.abs(value))) || 1;
  const kept = new Map();
  places.forEach(([key, value], place) => {
    const id = kept.has(key) ? place : key; // a key may hold several places
    const row = rows.get(id) ?? $("#ranking").appendChild(newRow());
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
  const longest = (column) => Math.max(...[...rows.values()].map((row) => row.children[column].textContent.length));
  const sizes = { places: places.length, letters: longest(1), digits: longest(3) };
  for (const [name, size] of Object.entries(sizes)) $("#ranking").style.setProperty(`--${name}`, size);
}
