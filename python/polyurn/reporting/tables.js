"use strict";
// Searching, sorting and paging. Only one page of rows is ever in the document, and cells are only ever set as text.

const formula = new RegExp(document.body.dataset.formula, "s");
const collator = new Intl.Collator("en", { numeric: true });

// Each distinct text's place in rising order. An empty cell has none.
function ranksOf({ texts, numeric }) {
  if (numeric) return texts.map((text) => (text === "" ? NaN : Number(text.replace("inf", "Infinity"))));
  const ranks = [];
  const order = texts.map((_, code) => code).sort((a, b) => collator.compare(texts[a], texts[b]));
  order.forEach((code, rank) => (ranks[code] = texts[code] === "" ? NaN : rank));
  return ranks;
}

// Empty cells come last in either direction, and ties keep the table's own order.
function sorted(rows, column, sign) {
  column.ranks ??= ranksOf(column);
  const keys = Float64Array.from(column.codes, (code) => sign * column.ranks[code]);
  const known = rows.filter((row) => !Number.isNaN(keys[row])).sort((a, b) => keys[a] - keys[b] || a - b);
  return known.concat(rows.filter((row) => Number.isNaN(keys[row])));
}

// The rows that have every word in some column of text.
function matching(rows, columns, query) {
  const textual = columns.filter((column) => !column.numeric);
  for (const word of query.toLowerCase().split(/\s+/).filter(Boolean)) {
    const hits = textual.map((column) => {
      column.lowered ??= column.texts.map((text) => text.toLowerCase());
      return column.lowered.map((text) => text.includes(word));
    });
    rows = rows.filter((row) => textual.some((column, place) => hits[place][column.codes[row]]));
  }
  return rows;
}

// Text that a spreadsheet would run as a formula gets an apostrophe before it.
function field(text, numeric) {
  const safe = !numeric && formula.test(text) ? `'${text}` : text;
  return /["\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function download(name, columns, rows) {
  const lines = rows.map((row) => columns.map(({ texts, codes, numeric }) => field(texts[codes[row]], numeric)));
  const text = [columns.map((column) => field(column.name)), ...lines].map((line) => `${line.join("\t")}\n`).join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/tab-separated-values" }));
  link.download = `${name}.tsv`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function enliven(figure) {
  const part = (selector) => figure.querySelector(selector);
  const columns = JSON.parse(part("script").textContent);
  const pageRows = Number(figure.dataset.pageRows);
  const headings = [...figure.querySelectorAll("th")];
  const all = columns[0].codes.map((_, row) => row);
  let [ordered, shown, start] = [all, all, 0];

  function show(from) {
    start = from;
    const page = shown.slice(start, start + pageRows);
    part("tbody").replaceChildren();
    for (const row of page) {
      const line = part("tbody").insertRow();
      for (const { texts, codes, numeric } of columns) {
        const cell = line.insertCell();
        cell.textContent = texts[codes[row]];
        if (numeric) cell.className = "number";
        else cell.title = cell.textContent;
      }
    }
    const [first, last, count] = [start + 1, start + page.length, shown.length].map((n) => n.toLocaleString("en"));
    part("output").textContent = page.length ? `Rows ${first} to ${last} of ${count}` : "No rows";
    part(".previous").disabled = start === 0;
    part(".next").disabled = start + pageRows >= shown.length;
  }

  function search() {
    shown = matching(ordered, columns, part("input").value);
    show(0);
  }

  headings.forEach((heading, place) =>
    heading.addEventListener("click", () => {
      const rising = heading.getAttribute("aria-sort") !== "ascending";
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
      ordered = sorted(all, columns[place], rising ? 1 : -1);
      search();
    }),
  );
  part("input").addEventListener("input", search);
  part(".previous").addEventListener("click", () => show(start - pageRows));
  part(".next").addEventListener("click", () => show(start + pageRows));
  part(".download").addEventListener("click", () => download(figure.id.replace("table-", ""), columns, shown));
  part(".tools").hidden = all.length <= 8;
  show(0);
}

document.querySelectorAll("figure.table").forEach(enliven);
