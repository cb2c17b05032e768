// What every view draws with. Users' text enters the page only through `make` and `inert`.
"use strict";

const INK = "#1c2530", SOFT = "#5d6875", LINE = "#e9ebee", ACCENT = "#1f5fa8";
const ORANGE = "#d9620f", GREEN = "#0b7f5c";
const FONT = getComputedStyle(document.body).fontFamily;

/** An element. Children that are strings become text, never markup. */
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Text for a Plotly label, where some tags and entities would otherwise be obeyed. */
function inert(text, most = 80) {
  const letters = [...String(text)];
  const short = letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : String(text);
  return short.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

const indices = (count) => Array.from({ length: count }, (_, index) => index);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const counted = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });

function shown(value) {
  if (value === null || value === undefined) return "";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  const size = Math.abs(value);
  return size < 0.001 ? value.toPrecision(2) : value.toFixed(size < 1 ? 4 : 2);
}

/** An estimate is [value, low, high], and has no bounds with a single user. */
const rounded = (value, like) => value.toFixed(Math.abs(like) < 1 ? 4 : 2);
const bounds = ([value, low, high]) =>
  low === null ? "no interval" : `${rounded(low, value)} to ${rounded(high, value)}`;
const stated = (estimate) => `${rounded(estimate[0], estimate[0])} (${bounds(estimate)})`;
const direction = (measure) => `${measure.higher_is_better ? "higher" : "lower"} is better`;

function errorBars(estimates, color) {
  return {
    array: estimates.map(([value, , high]) => (high === null ? 0 : high - value)),
    color, thickness: 1.5, width: 0,
  };
}

function table(columns, rows, marked = -1) {
  const isNumber = columns.map((_, column) =>
    rows.every((row) => /^([-+\d.%e ()]|,\d|to)*$/.test(shown(row[column]))));
  const line = (tag, values) => values.map((value, column) =>
    make(tag, { className: isNumber[column] ? "number" : "" }, shown(value)));
  const body = rows.map((row, index) =>
    make("tr", { className: index === marked ? "marked" : "" }, ...line("td", row)));
  const head = make("thead", {}, make("tr", {}, ...line("th", columns)));
  return make("div", { className: "scroll" }, make("table", {}, head, make("tbody", {}, ...body)));
}

function factList(facts) {
  return make("dl", {}, ...Object.entries(facts).map(([name, value]) =>
    make("div", {}, make("dt", {}, name), make("dd", {}, shown(value)))));
}

function swatch(color, label) {
  return make("span", {}, make("i", { style: `background: ${color}` }), label);
}

const heading = (title, aside = "") => make("h3", {}, title, make("small", {}, aside));

/** A button for each label, of which one is pressed. The first is, to begin with. */
function choices(holder, labels, choose) {
  const press = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    choose(chosen);
  };
  const buttons = labels.map((label, index) =>
    make("button", { type: "button", onclick: () => press(index) }, ...[label].flat()));
  holder.append(...buttons);
  press(0);
}

/** Fill `holder` with a plot under each heading. All are placed first, so that sizes are final. */
function panels(holder, headings, className = "card") {
  holder.querySelectorAll(".plot").forEach((old) => Plotly.purge(old));
  const plots = headings.map(() => make("div", { className: "plot" }));
  holder.replaceChildren(...headings.map((top, at) => make("div", { className }, top, plots[at])));
  return plots;
}

/** Ticks for some of the labels, which stand at 0, 1, 2 and so on. */
function ticks(labels, most, letters = 24) {
  const tickvals = indices(labels.length).filter((at) => at % Math.ceil(labels.length / most) === 0);
  return { tickvals, ticktext: tickvals.map((at) => inert(labels[at], letters)) };
}

function plot(holder, traces, { xaxis, yaxis, ...layout } = {}, config = {}) {
  const axis = { gridcolor: LINE, zeroline: false, automargin: true, fixedrange: true };
  return Plotly.react(holder, traces, {
    font: { family: FONT, size: 12, color: SOFT },
    margin: { l: 8, r: 12, t: 8, b: 8 },
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: INK, bordercolor: INK, font: { family: FONT, color: "#fff" } },
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...layout,
  }, { displayModeBar: false, showTips: false, responsive: true, ...config });
}
