// Sorting. The rows are already in the page, so they can be read without a script.

// A number where the cell holds one, and null where it is empty.
function cellValue(cell) {
  const text = cell.dataset.value ?? cell.textContent.trim();
  if (text === "") return null;
  const number = Number(text.replace(/^~/, ""));
  return Number.isNaN(number) ? text : number;
}

const collator = new Intl.Collator("en", { numeric: true });

function sortBy(table, header) {
  const before = header.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : header.matches(".number");
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const keyed = [...table.tBodies[0].rows].map((row) => [cellValue(row.cells[header.cellIndex]), row]);
  keyed.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    const order = typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b);
    return descending ? -order : order;
  });
  table.tBodies[0].replaceChildren(...keyed.map(([, row]) => row));
}

for (const table of document.querySelectorAll("table[data-sortable]")) {
  for (const header of table.tHead.rows[0].cells) {
    const button = Object.assign(document.createElement("button"), { className: "plain", onclick: () => sortBy(table, header) });
    button.append(...header.childNodes);
    header.append(button);
  }
}
