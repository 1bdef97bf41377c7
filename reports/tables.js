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

// A time of day as seconds on the run's clock: its first coming on or after the day of the first call.
function secondsAt(time) {
  const [hours, minutes, seconds = 0] = time.split(":").map(Number);
  const firstMs = data.calls[0].start;
  const atMs = firstMs - ((data.epoch_ms + firstMs) % DAY_MS) + 1e3 * (3600 * hours + 60 * minutes + seconds);
  const isNextDay = atMs < firstMs - 1e3 && atMs + DAY_MS <= data.calls.at(-1).start;
  return (atMs + (isNextDay ? DAY_MS : 0)) / 1e3;
}

// A plain number, a time of day, or a time such as 1.5s or 1h02m03s in the column's unit. NaN for anything else.
function limitIn(text, header) {
  const plain = text.replace(/[, ]/g, "");
  if (/^-?[\d.]+$/.test(plain)) return Number(plain);
  if (header.dataset.name === "at" && data.epoch_ms !== null && /^\d\d?(:\d\d){1,2}$/.test(plain)) return secondsAt(plain);
  if (!/^(?:[\d.]+(?:ms|min|[smh]))+$/.test(plain)) return NaN;
  const ms = [...plain.matchAll(/([\d.]+)([a-z]+)/g)].reduce((sum, [, number, unit]) => sum + number * UNITS_MS[unit], 0);
  return Number(ms.toFixed(3)) / (header.dataset.name === "at" ? 1e3 : 1);
}

// A whole word if any row has it. Otherwise whole pieces of one, so that 1000-7 finds porep-1000-7 and not -70.
function wordTest(rows, word, { exact = false, cellsOf = (row) => [...row.querySelectorAll("th, .word")] } = {}) {
  const pieces = new RegExp(`(?<![a-z0-9])${literal(word)}(?![a-z0-9])`);
  const tests = [(each) => each === word, (each) => !exact && pieces.test(each)];
  return tests.map((test) => (row) => cellsOf(row).flatMap(wordsOf).some(test)).find((test) => rows.some(test));
}

// This and freeTest return a test of a row, or what to say in its place: a sentence, or a list of nodes.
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
  const has = wordTest(rows, value, { cellsOf: (row) => [cell(row)] });
  if (has) return (row) => compare(has(row), true);
  return (name === "job" && jobWithoutRows(value)) || `No row has “${value}” under “${name}”.`;
}

// What to say of a job that the page names, though the table has none of its calls.
function jobWithoutRows(word) {
  const job = data.jobs.findLast(({ label }) => label.toLowerCase() === word);
  if (job?.call_count) return [`This page leaves out the calls of ${job.label}. For them, run `, diagnoseWith(job.flags), ".", pickButton(job, "Its story")];
  if (job) return [`${job.label} has no call. ${job.story[0]}`, pickButton(job, "Its story")];
  const [label, run, flags] = data.jobs_elsewhere.findLast(([label]) => label.toLowerCase() === word) ?? [];
  return label && [`${label} is a job of run ${run}. For its calls, run `, diagnoseWith(flags), "."];
}

function freeTest(rows, word, table) {
  const bare = word.replace(/^\(|[.:;)]+$/g, ""); // as it was copied from a sentence
  const found = wordTest(rows, word, { exact: true }) ?? jobWithoutRows(word) ?? jobWithoutRows(bare) ?? wordTest(rows, bare || word);
  if (found) return found;
  const headings = [...table.tHead.rows[0].cells].map((header) => header.textContent.trim()).join(", ");
  if (/[<>=≤≥]/.test(word)) return `“${word}” compares no column. The columns are: ${headings}.`;
  if (!data.is_excerpt) return `No row has “${word}”. Give a whole job id, a partition such as p3, or a comparison such as worker=1.`;
  return [`No row has “${word}”, but this page holds only some of the calls. For any job's, run `, diagnoseWith(`${data.run_flag}--job ID`), "."];
}

function filterPartitions(input, complaint) {
  const table = byId("partition-table");
  const [rows, columns] = [[...table.tBodies[0].rows], columnsByName(table)];
  const names = [...columns.keys()].sort((a, b) => b.length - a.length).map(literal).join("|");
  const terms = new RegExp(String.raw`(${names})${COMPARED}|[^\s,]+(?: ?[<>=!≤≥]+ ?[^\s,]*)?`, "g");
  const query = input.value.toLowerCase().replace(/\s+/g, " ").replace(/\bpartition (\d+)/g, "p$1"); // as sentences name one
  const tests = [...query.matchAll(terms)].map(([word, name, ...compared]) =>
    name ? columnTest(rows, name, columns.get(name), ...compared) : freeTest(rows, word, table),
  );
  // The surest complaint comes first: a misspelt name of two words also leaves a stray word.
  const problems = tests.filter((test) => typeof test !== "function").map((each) => [each].flat());
  complaint.replaceChildren(...(problems.find(([text]) => !text.startsWith("No row")) ?? problems[0] ?? []));
  input.setAttribute("aria-invalid", problems.length > 0);
  for (const row of rows) row.hidden = problems.length > 0 || !tests.every((test) => test(row));
  const all = `${rows.length.toLocaleString("en")} ${data.call_noun[rows.length === 1 ? 0 : 1]}`;
  byId("partition-count").value = tests.length ? `${rows.filter((row) => !row.hidden).length} of ${all}` : all;
  byId("printed-filter").textContent = tests.length ? `Filtered by “${input.value.trim()}”:` : "";
}

if (byId("partition-filter")) {
  const [input, complaint] = [byId("partition-filter"), element("output", { id: "filter-problem" })];
  input.parentElement.append(complaint);
  input.setAttribute("aria-describedby", complaint.id);
  Object.assign(input, { hidden: false, oninput: () => filterPartitions(input, complaint) });
}
