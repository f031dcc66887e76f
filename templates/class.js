"use strict";
// Layout of thousands of rows is slow, so only the first `limit` matching rows are displayed.
const table = document.getElementById("students");
const search = document.getElementById("search");
const showMoreButton = document.getElementById("show-more");
const pageSize = Number(table.dataset.pageSize);
const collator = new Intl.Collator(undefined, { numeric: true });
const normalizeText = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const rows = Array.from(table.tBodies[0].rows, (element) => ({
  element,
  text: normalizeText(`${element.textContent} ${element.dataset.ids}`),
}));
let limit = pageSize;

function updateVisibleRows() {
  const words = normalizeText(search.value).split(/\s+/);
  let matchCount = 0;
  for (const { element, text } of rows) {
    const hidden = !(words.every((word) => text.includes(word)) && ++matchCount <= limit);
    if (element.hidden !== hidden) element.hidden = hidden;
  }
  showMoreButton.hidden = matchCount <= limit;
  document.getElementById("match-count").textContent =
    `Showing ${Math.min(matchCount, limit)} of ${matchCount}`;
}

function sortByColumn(header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const numeric = header.classList.contains("number");
  for (const row of rows) {
    const cell = row.element.cells[header.cellIndex];
    row.key = numeric ? Number(cell.dataset.score) : cell.textContent;
  }
  // Rows without a score come last in both directions.
  const compareScores = (a, b) => isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key) || 0;
  rows.sort(numeric ? compareScores : (a, b) => sign * collator.compare(a.key, b.key));
  const body = table.tBodies[0];
  body.replaceChildren();
  updateVisibleRows();
  for (const { element } of rows) body.append(element);
}

for (const button of table.tHead.querySelectorAll("button")) {
  button.addEventListener("click", () => sortByColumn(button.parentElement));
}
search.addEventListener("input", () => {
  limit = pageSize;
  updateVisibleRows();
});
showMoreButton.addEventListener("click", () => {
  limit *= 2;
  updateVisibleRows();
});
updateVisibleRows();
