"use strict";
const PAGE = 200;
const byId = (id) => document.getElementById(id);
const keys = ["status", "op", "target", "dtype"];
const cases = [...byId("cases").children];
let shown = PAGE;

function fits(item, wanted, words) {
  const has = (key, value) =>
    key === "status" && value === "failed" ? item.className === value : item.dataset[key] === value;
  if (!wanted.every(([key, value]) => has(key, value))) return false;
  const text = words.length ? item.textContent.toLowerCase() : "";
  return words.every((word) => text.includes(word));
}

function show(most) {
  shown = most;
  const wanted = keys.map((key) => [key, byId(key).value]).filter(([, value]) => value);
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  let count = 0;
  for (const item of cases) item.hidden = !(fits(item, wanted, words) && ++count <= shown);
  byId("count").textContent = `${count} of ${cases.length} cases`;
  byId("more").hidden = count <= shown;
}

byId("filters").addEventListener("input", () => show(PAGE));
byId("more").addEventListener("click", () => show(2 * shown));
for (const cell of byId("grid").querySelectorAll("button")) {
  cell.addEventListener("click", () => {
    for (const key of [...keys, "search"]) byId(key).value = cell.dataset[key] ?? "";
    show(PAGE);
    byId("filters").scrollIntoView();
  });
}
if (cases[0]?.className === "failed") cases[0].open = true;
show(PAGE);
