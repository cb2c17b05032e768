// One user's history, forecast and truth, as calendars and on a map, with the model's reasons.

const PLACE_COLORS = ["#2b6cb0", "#ee9b2e", "#1b9e77", "#cf4f86", "#7a5cc2", "#62bde0", "#9a6a38"];
const OTHER_PLACE = "#aab1ba", LETTERS = "ABCDEFG";
// Main places are often adjacent, so each letter stands on another side of its place.
const SIDES = ["top center", "bottom center", "middle right", "middle left", "top right", "bottom left", "top left"];
const MARKS = {
  History: { color: "#3d48558c", line: { width: 0 } },
  Forecast: { color: ORANGE, symbol: "circle-open", line: { width: 2 } },
  Truth: { color: GREEN, symbol: "diamond-open", line: { width: 1.5 } },
};

function drawCalendar(holder, { days, place }, nameOf, rows) {
  const hours = 24 / place[0].length, colors = [...PLACE_COLORS, OTHER_PLACE];
  const clock = (slot) => new Date(Math.round(slot * hours * 60) * 6e4).toISOString().slice(11, 16);
  holder.style.height = `${Math.min(rows * 22, 300) + 34}px`;
  plot(holder, [{
    type: "heatmap", x0: hours / 2, dx: hours, y0: 0, dy: 1, ygap: 1, showscale: false,
    z: place.map((day) => day.map((at) => (at < 0 ? null : Math.min(at, LETTERS.length)))),
    zmin: -0.5, zmax: colors.length - 0.5,
    colorscale: colors.flatMap((color, at) => [[at / colors.length, color], [(at + 1) / colors.length, color]]),
    text: place.map((day, row) => day.map((at, slot) => (at < 0 ? "" : `${days[row]} ${clock(slot)}<br>${nameOf(at)}`))),
    hoverinfo: "text", hoverongaps: false,
  }], {
    plot_bgcolor: "#f7f8f9",
    xaxis: { range: [0, 24], tickvals: [0, 6, 12, 18], ticktext: ["0:00", "6:00", "12:00", "18:00"], showgrid: false },
    yaxis: { range: [days.length - 0.5, -0.5], ...ticks(days, 8), showgrid: false, tickfont: { size: 11 } },
  });
}

function visitTrace(person, { title, place }, nameOf) {
  const visits = person.x.map(() => 0);
  for (const at of place.flat()) if (at >= 0) visits[at] += 1;
  const visited = indices(visits.length).filter((at) => visits[at]), total = sum(visits);
  return {
    name: title, mode: "markers", hoverinfo: "text",
    x: visited.map((at) => person.x[at]), y: visited.map((at) => person.y[at]),
    text: visited.map((at) => `${nameOf(at)}<br>${title}: ${visits[at]} of ${total} slots`),
    marker: { ...MARKS[title], size: visited.map((at) => 5 + 34 * Math.sqrt(visits[at] / total)) },
  };
}

function drawPerson(section, person, atlas) {
  const part = (name) => section.querySelector(name), { calendars } = person;
  const nameOf = (at) => `${LETTERS[at] ?? "Other"}: ${atlas.where(person.x[at], person.y[at])}`;
  const rows = largest(calendars.map(({ days }) => days.length));
  panels(part(".calendars"), calendars.map(({ title }) => heading(title)), "")
    .forEach((holder, at) => drawCalendar(holder, calendars[at], nameOf, rows));
  const main = indices(Math.min(person.x.length, LETTERS.length));
  part(".key").replaceChildren(
    ...main.map((at) => swatch(PLACE_COLORS[at], LETTERS[at])),
    swatch(OTHER_PLACE, "other places"), swatch("#eef0f2", "no record"));

  const letters = {
    mode: "markers+text", marker: { size: 20, opacity: 0 }, showlegend: false, hoverinfo: "skip",
    textposition: SIDES,
    x: main.map((at) => person.x[at]), y: main.map((at) => person.y[at]),
    text: main.map((at) => LETTERS[at]),
    textfont: { size: 15, weight: 700, color: main.map((at) => PLACE_COLORS[at]), shadow: "0 0 3px #fff, 0 0 3px #fff" },
  };
  const traces = calendars.map((calendar) => visitTrace(person, calendar, nameOf));
  const ranges = atlas.around(person.x, person.y, person.x.map((_, at) => 1 / (at + 4)));
  atlas.draw(part(".map"), [...traces, letters], ranges, `user ${person.uid}`);

  const reasons = Object.keys(person.reasons).length ? [heading("Why this forecast"), factList(person.reasons)] : [];
  part(".about").replaceChildren(heading(`User ${person.uid}`), factList(person.facts), ...reasons);
  part(".tables").replaceChildren(...person.tables.map(({ title, columns, rows, total }, at) => {
    const more = `The first ${rows.length} of ${counted(total)} rows. “nextstop explain” prints them all.`;
    const note = total > rows.length ? [make("p", { className: "note" }, more)] : [];
    return make("details", { open: at < 2 }, make("summary", {}, title), table(columns, rows), ...note);
  }));
}

function drawPeople(section, people, atlas) {
  choices(section.querySelector(".choices"), people.map(({ uid }) => uid),
    (chosen) => drawPerson(section, people[chosen], atlas));
}
