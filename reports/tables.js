// Sorting and filtering. The rows are already in the page, so they can be read without a script.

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

// A word is either a test of a column, such as gpu_ms>900, or text to find among the row's words.
function rowTest(table, word) {
  const [, name, operator, limit] = word.match(/^(\w+)([<>=])(\d+(?:\.\d+)?)$/) ?? [];
  const column = [...table.tHead.rows[0].cells].findIndex((header) => name && header.dataset.name === name);
  if (column < 0) {
    return (row) => [...row.querySelectorAll("th, .word")].some((cell) => cell.textContent.toLowerCase().includes(word));
  }
  const sign = { "<": -1, "=": 0, ">": 1 }[operator];
  return (row) => {
    const value = cellValue(row.cells[column]);
    return value !== null && Math.sign(value - Number(limit)) === sign;
  };
}

function filterPartitions(query) {
  const table = byId("partition-table");
  const words = query.toLowerCase().replace(/\s*([<>=])\s*/g, "$1").split(/\s+/).filter(Boolean);
  const tests = words.map((word) => rowTest(table, word));
  const rows = [...table.tBodies[0].rows];
  for (const row of rows) row.hidden = !tests.every((test) => test(row));
  const all = `${rows.length.toLocaleString("en")} call${rows.length === 1 ? "" : "s"}`;
  byId("partition-count").value = words.length ? `${rows.filter((row) => !row.hidden).length} of ${all}` : all;
}

for (const table of document.querySelectorAll("table[data-sortable]")) {
  for (const header of table.tHead.rows[0].cells) {
    header.append(element("button", { className: "plain", onclick: () => sortBy(table, header) }, ...header.childNodes));
    if (header.dataset.name) header.title = `${header.title} Filter with ${header.dataset.name}>N.`.trim();
  }
}
if (byId("partition-filter")) {
  Object.assign(byId("partition-filter"), { hidden: false, oninput: (event) => filterPartitions(event.target.value) });
}
