// Estimates with their intervals: one forecast's by group, and several models' side by side.

/** A dot and a bar for each label, from top to bottom. */
function drawDots(holder, labels, estimates, colors, xaxis = {}) {
  plot(holder, estimates.map((estimate, at) => ({
    x: [estimate[0]], y: [at], mode: "markers", marker: { size: 10, color: colors[at] },
    error_x: errorBars([estimate], colors[at]),
    text: [`${inert(labels[at])}<br>${stated(estimate)}`], hoverinfo: "text",
  })), { xaxis, yaxis: { ...ticks(labels, 50, 32), range: [labels.length - 0.4, -0.6], ticklabelstandoff: 6 } });
}

function drawSeries(holder, { labels, users }, estimates) {
  const x = indices(labels.length), edge = (side) => estimates.map((found) => found[side] ?? found[0]);
  const band = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  plot(holder, [
    { ...band, y: edge(1) },
    { ...band, y: edge(2), fill: "tonexty", fillcolor: "#1f5fa826" },
    {
      x, y: edge(0), mode: "lines+markers", line: { color: ACCENT, width: 2 }, marker: { size: 5 },
      text: x.map((at) => `${labels[at]}, ${counted(users[at])} users<br>${stated(estimates[at])}`),
      hoverinfo: "text", ...(x.length === 1 && { error_y: errorBars(estimates, ACCENT) }),
    },
  ], {
    xaxis: { ...ticks(labels, labels[0].length > 7 ? 3 : 4), showgrid: false, ticks: "outside", tickcolor: LINE },
    yaxis: { rangemode: "nonnegative" },
  });
}

function drawScores(section, { measures, overall, breakdowns }) {
  const names = Object.keys(measures), holder = section.querySelector(".figures");
  const figures = names.map((name) => [
    make("span", {}, measures[name].title),
    make("b", {}, rounded(overall[name][0], overall[name][0])),
    make("span", {}, bounds(overall[name])),
  ]);
  if (!breakdowns.length) return holder.append(...figures.map((parts) => make("div", {}, ...parts)));
  choices(holder, figures, (chosen) => {
    // A measure of whole days has no value for an hour, where one that points the same way stands in.
    const wanted = names[chosen], alike = (name) => measures[name].higher_is_better === measures[wanted].higher_is_better;
    const drawn = breakdowns.map(({ estimates }) => (wanted in estimates ? wanted : Object.keys(estimates).find(alike)));
    const headings = breakdowns.map(({ title }, at) => heading(title, `${measures[drawn[at]].title}, ${direction(measures[drawn[at]])}`));
    panels(section.querySelector(".panels"), headings).forEach((panel, at) => {
      const { labels, users, estimates, is_series: isSeries } = breakdowns[at];
      if (isSeries) return drawSeries(panel, breakdowns[at], estimates[drawn[at]]);
      const named = labels.map((label, group) => `${label} (${counted(users[group])})`);
      drawDots(panel, named, estimates[drawn[at]], labels.map(() => ACCENT), { rangemode: "nonnegative" });
    });
  });
}

function drawContest(section, { measures, models, estimates, differences }) {
  const names = Object.keys(measures), [first, ...others] = models;
  choices(section.querySelector(".choices"), names.map((name) => measures[name].title), (chosen) => {
    const name = names[chosen], measure = measures[name];
    const headings = [heading(measure.title, direction(measure))];
    if (others.length) headings.push(heading(`Less ${first}`, "paired by user; green is better, orange worse, grey unclear"));
    const [means, gaps] = panels(section.querySelector(".panels"), headings);
    for (const panel of [means, gaps]) panel?.style.setProperty("height", `${60 + 40 * models.length}px`);
    drawDots(means, models, estimates[name], models.map(() => ACCENT));
    const verdict = ([, low, high]) => (low * high > 0 ? (low > 0 === measure.higher_is_better ? GREEN : ORANGE) : SOFT);
    if (gaps) {
      drawDots(gaps, others, differences[name], differences[name].map(verdict),
        { zeroline: true, zerolinecolor: INK, rangemode: "tozero" });
    }
  });
  const rows = names.map((name) => [measures[name].title, ...estimates[name].map(stated)]);
  section.querySelector(".tables").append(table(["", ...models], rows));
}
