"use strict";
// Tables are built when their test is first opened, so a page of many tests opens quickly.
// Names only ever reach the page through textContent.

const FIRST_ROWS = 12;
const SCALES = {
  us: [[1e6, " s"], [1e3, " ms"], [1, " us"]],
  bytes: [[2 ** 30, " GiB"], [2 ** 20, " MiB"], [2 ** 10, " KiB"], [1, " B"]],
  count: [[1, ""]],
  ratio: [[1, ""]],
};

function quantity(value, unit) {
  const scales = Object.hasOwn(SCALES, unit) ? SCALES[unit] : [[1, ` ${unit}`]];
  const [scale, name] = scales.find(([size]) => Math.abs(value) >= size) ?? scales.at(-1);
  const scaled = value / scale;
  return (Math.abs(scaled) >= 1000 ? Math.round(scaled).toLocaleString("en") : Number(scaled.toPrecision(4))) + name;
}

const plus = (value) => (value > 0 ? "+" : "");
const count = (value) => quantity(value, "count");
const time = (value) => quantity(value, "us");
const change = (value) => `${plus(value)}${(value * 100).toFixed(1)}%`;
const inUnit = (value, row) => quantity(value, row.at(-1));
const direction = (value) => (value > 0 ? "regressed" : value < 0 ? "improved" : "");

// A column with `show` holds numbers. `tone` gives a cell's colour.
const TABLES = {
  operators: [
    { title: "Operator" },
    { title: "Inputs" },
    { title: "Rank", show: String },
    { title: "Calls before", show: count },
    { title: "Calls", show: count },
    { title: "Before", show: time },
    { title: "Now", show: time },
    { title: "Added", show: (value) => plus(value) + time(value), tone: direction, sorted: true },
    { title: "Change", show: change },
    { title: "Source" },
  ],
  metrics: [
    { title: "Metric" },
    { title: "Rank", show: String },
    { title: "Before", show: inUnit },
    { title: "Now", show: inUnit },
    { title: "Change", show: change },
    { title: "Limit", show: (value) => `${Number((value * 100).toPrecision(3))}%` },
    { title: "Finding", tone: (verdict) => verdict },
  ],
};

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function matches(text, query) {
  return query.toLowerCase().split(/\s+/).every((word) => text.toLowerCase().includes(word));
}

function compare(a, b, descending) {
  if (a === null || b === null) return (a === null) - (b === null);
  return (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b) * (descending ? -1 : 1);
}

function buildTable(section) {
  const name = section.dataset.table;
  const rows = JSON.parse(section.querySelector("script").textContent);
  const columns = TABLES[name]
    .map((column, index) => ({ ...column, index, className: column.show ? "number" : "" }))
    .filter(({ index }) => rows.some((row) => row[index] !== null && row[index] !== ""));
  const filter = add(section, "input", { type: "search", placeholder: `Filter ${name}`, ariaLabel: `Filter ${name}` });
  const table = add(add(section, "div", { className: "scroll" }), "table");
  const head = table.createTHead().insertRow();
  const body = table.createTBody();
  const more = add(section, "button", { type: "button" });
  let limit = FIRST_ROWS;

  function fill() {
    const found = rows.filter((row) => matches(row.filter((cell) => typeof cell === "string").join(" "), filter.value));
    body.replaceChildren();
    for (const row of found.slice(0, limit)) {
      const line = body.insertRow();
      for (const { index, show, tone, className } of columns) {
        const value = row[index];
        const textContent = value === null ? (show ? "\u2013" : "") : show ? show(value, row) : value;
        add(line, "td", { textContent, className: `${className} ${tone?.(value) ?? ""}` });
      }
    }
    more.hidden = found.length <= limit;
    more.textContent = `Show all ${found.length}`;
  }

  function sort(column, descending) {
    for (const other of columns) other.cell.removeAttribute("aria-sort");
    column.cell.setAttribute("aria-sort", descending ? "descending" : "ascending");
    rows.sort((a, b) => compare(a[column.index], b[column.index], descending));
  }

  for (const column of columns) {
    column.cell = add(head, "th", { className: column.className, scope: "col" });
    add(column.cell, "button", { type: "button", textContent: column.title }).onclick = () => {
      const order = column.cell.getAttribute("aria-sort");
      sort(column, order ? order === "ascending" : Boolean(column.show));
      fill();
    };
  }
  const first = columns.find((column) => column.sorted);
  if (first) sort(first, !section.closest(".improved"));
  filter.oninput = fill;
  more.onclick = () => {
    limit = Infinity;
    fill();
  };
  fill();
}

function reveal(test) {
  for (const section of test.querySelectorAll("[data-table]")) {
    if (!section.querySelector("table")) buildTable(section);
  }
}

const tests = [...document.querySelectorAll(".test")];
const verdictButtons = [...document.querySelectorAll("nav button")];
const find = document.getElementById("find");

function filterTests() {
  const chosen = verdictButtons.filter((button) => button.ariaPressed === "true").map(({ dataset }) => dataset.verdict);
  for (const test of tests) {
    const wanted = !chosen.length || chosen.includes(test.dataset.verdict);
    test.hidden = !wanted || !matches(test.querySelector(".name").textContent, find.value);
  }
  document.getElementById("nothing").hidden = tests.some((test) => !test.hidden);
}

function openLinked() {
  const test = tests.find(({ id }) => `#${id}` === location.hash);
  if (test) test.open = true;
}

for (const button of verdictButtons) {
  button.onclick = () => {
    button.ariaPressed = String(button.ariaPressed !== "true");
    filterTests();
  };
}
for (const test of tests) {
  test.ontoggle = () => test.open && reveal(test);
  if (test.open) reveal(test);
}
find.oninput = filterTests;
document.querySelector("nav").hidden = !tests.length;
window.onhashchange = openLinked;
openLinked();
