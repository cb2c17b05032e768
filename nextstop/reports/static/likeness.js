// User-to-user GEO-BLEU, for one day or as the mean over the days that two users share.

const BLUES = [[0, "#eef2f6"], [0.15, "#c4dbee"], [0.4, "#6ba5d4"], [0.7, "#1f5fa8"], [1, "#10264a"]];

function drawMatrix(holder, users, days) {
  const scores = users.map((_, row) => users.map((_, column) => {
    const known = days.map((day) => day[row][column]).filter((score) => score !== null);
    return known.length ? sum(known) / known.length : null;
  }));
  const axis = { ...ticks(users, users.length > 18 ? users.length / 3 : 18, 9), showgrid: false, tickfont: { size: 10 }, constrain: "domain" };
  const marks = [0, 0.1, 0.25, 0.5, 1];
  plot(holder, [{
    // Most pairs score near 0, so colours follow the square root.
    type: "heatmap", z: scores.map((row) => row.map((score) => score && Math.sqrt(score))),
    zmin: 0, zmax: 1, colorscale: BLUES, xgap: 1, ygap: 1, hoverinfo: "text", hoverongaps: false,
    text: scores.map((row, one) => row.map((score, other) => `${inert(users[one])} and ${inert(users[other])}<br>${score?.toFixed(3)}`)),
    colorbar: {
      orientation: "h", thickness: 8, outlinewidth: 0, y: 0, yanchor: "top", tickfont: { size: 10 },
      tickvals: marks.map(Math.sqrt), ticktext: marks.map(String),
    },
  }], {
    xaxis: { ...axis, side: "top", tickangle: -90 },
    yaxis: { ...axis, autorange: "reversed", scaleanchor: "x" },
  });
}

function drawLikeness(section, { users, periods }) {
  const pickers = periods.map(({ title, days }) => make("select", { ariaLabel: `Day of the ${title}` },
    ...[`Mean of ${days.length} day${days.length > 1 ? "s" : ""}`, ...days].map((day) => make("option", {}, day))));
  const headings = periods.map(({ title }, at) => make("div", { className: "heading" }, heading(title), pickers[at]));
  panels(section.querySelector(".panels"), headings).forEach((holder, at) => {
    const picker = pickers[at], { scores } = periods[at];
    picker.onchange = () => drawMatrix(holder, users, picker.selectedIndex ? [scores[picker.selectedIndex - 1]] : scores);
    picker.onchange();
  });
}
