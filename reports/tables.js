// The partition filter.

const COMPARISONS = {
  "<": (a, b) => a < b, "<=": (a, b) => a <= b, "≤": (a, b) => a <= b,
  ">": (a, b) => a > b, ">=": (a, b) => a >= b, "≥": (a, b) => a >= b,
  "=": (a, b) => a === b, "==": (a, b) => a === b, "!=": (a, b) => a !== b,
};
const UNITS_MS = { ms: 1, s: 1e3, m: 60e3, min: 60e3, h: 3600e3 };
// A term is a comparison, whose column's name may be several words, or one word. Spaces or commas part them.
const COMPARED = String.raw`\s*([<>=!≤≥]+)\s*(\d+(?:,\d{3})*(?:\.\d+)?(?: ?(?:ms|min|[smh]))?(?=[\s,]|$)|[^\s,]*)`;

const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const wordsOf = (cell) => cell.textContent.toLowerCase().split(/\s+/);

// Each column, by its heading and by its short name.
function columnsByName(table) {
  const headers = [...table.tHead.rows[0].cells];
  const names = (header) => [header.textContent.trim(), header.dataset.name].filter(Boolean);
  const columns = new Map(headers.flatMap((header) => names(header).map((name) => [name.toLowerCase(), header])));
  for (const [name, header] of [...columns]) if (!name.endsWith("_ms")) columns.set(`${name}_ms`, header);
  return columns.set("job", headers[0]);
}

// A plain number, or a time such as 1.5s or 1h02m03s in the column's unit. NaN for anything else.
function limitIn(text, header) {
  const plain = text.replace(/[, ]/g, "");
  if (/^-?[\d.]+$/.test(plain)) return Number(plain);
  if (!/^(?:[\d.]+(?:ms|min|[smh]))+$/.test(plain)) return NaN;
  const ms = [...plain.matchAll(/([\d.]+)([a-z]+)/g)].reduce((sum, [, number, unit]) => sum + number * UNITS_MS[unit], 0);
  return Number(ms.toFixed(3)) / (header.dataset.name === "at" ? 1e3 : 1);
}

// A whole word if any row has it. Otherwise whole pieces of one, so that 1000-7 finds porep-1000-7 and not -70.
function wordTest(rows, word, cellsOf = (row) => [...row.querySelectorAll("th, .word")]) {
  const pieces = new RegExp(`(?<![a-z0-9])${literal(word)}(?![a-z0-9])`);
  const tests = [(each) => each === word, (each) => pieces.test(each)];
  return tests.map((test) => (row) => cellsOf(row).flatMap(wordsOf).some(test)).find((test) => rows.some(test));
}

// This and freeTest return a test of a row, or a sentence that says what is wrong with the term.
function columnTest(rows, name, header, operator, value) {
  const [compare, limit] = [COMPARISONS[operator], limitIn(value, header)];
  if (!compare) return `“${operator}” is no comparison. Use <, <=, =, !=, >= or >.`;
  const cell = (row) => row.cells[header.cellIndex];
  const isPartition = name === "partition" && !Number.isNaN(limit);
  if (isPartition || header.matches(".number")) {
    if (Number.isNaN(limit)) return `“${name}${operator}” needs a number after it, such as 900 or 1.5s.`;
    const partition = (row) => wordsOf(cell(row)).findLast((word) => /^p\d+$/.test(word))?.slice(1) ?? null;
    const number = isPartition ? partition : (row) => cellValue(cell(row));
    return (row) => number(row) !== null && compare(Number(number(row)), limit);
  }
  if (!value || !["=", "==", "!="].includes(operator)) return `“${name}” holds words, so it takes = or != and a word.`;
  const has = wordTest(rows, value, (row) => [cell(row)]);
  return has ? (row) => compare(has(row), true) : `No row has “${value}” under “${name}”.`;
}

function freeTest(rows, word, table) {
  const headings = [...table.tHead.rows[0].cells].map((header) => header.textContent.trim()).join(", ");
  const unknown = `“${word}” compares no column. The columns are: ${headings}.`;
  const absent = `No row has “${word}”. Give a whole job id, a partition such as p3, or a comparison such as worker=1.`;
  return wordTest(rows, word) ?? (/[<>=≤≥]/.test(word) ? unknown : absent);
}

function filterPartitions(input, complaint) {
  const table = byId("partition-table");
  const [rows, columns] = [[...table.tBodies[0].rows], columnsByName(table)];
  const names = [...columns.keys()].sort((a, b) => b.length - a.length).map(literal).join("|");
  const terms = new RegExp(String.raw`(${names})${COMPARED}|[^\s,]+(?: ?[<>=!≤≥]+ ?[^\s,]*)?`, "g");
  const tests = [...input.value.toLowerCase().replace(/\s+/g, " ").matchAll(terms)].map(([word, name, ...compared]) =>
    name ? columnTest(rows, name, columns.get(name), ...compared) : freeTest(rows, word, table),
  );
  // The surest complaint comes first: a misspelt name of two words also leaves a stray word.
  const problems = tests.filter((test) => typeof test === "string");
  complaint.textContent = problems.find((each) => !each.startsWith("No row")) ?? problems[0] ?? "";
  input.setAttribute("aria-invalid", problems.length > 0);
  for (const row of rows) row.hidden = problems.length > 0 || !tests.every((test) => test(row));
  const all = `${rows.length.toLocaleString("en")} call${rows.length === 1 ? "" : "s"}`;
  byId("partition-count").value = tests.length ? `${rows.filter((row) => !row.hidden).length} of ${all}` : all;
}

if (byId("partition-filter")) {
  const [input, complaint] = [byId("partition-filter"), element("output", { id: "filter-problem" })];
  input.parentElement.append(complaint);
  input.setAttribute("aria-describedby", complaint.id);
  Object.assign(input, { hidden: false, oninput: () => filterPartitions(input, complaint) });
}
