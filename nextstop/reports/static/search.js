// The trials of a search: in order, against each setting, and as a table.

function trialDots(trials, best, x) {
  return {
    x, y: trials.map(({ score }) => score), mode: "markers", hoverinfo: "text",
    text: trials.map(({ number, status, score }) => `Trial ${number}, ${inert(status)}<br>${shown(score)}`),
    marker: {
      color: trials.map(({ number }) => (number === best ? ORANGE : ACCENT)),
      size: trials.map(({ number }) => (number === best ? 13 : 8)), opacity: 0.8,
    },
  };
}

function drawSetting(holder, trials, best, name) {
  const having = trials.filter(({ settings }) => name in settings);
  const values = having.map(({ settings }) => settings[name]);
  if (values.every((value) => typeof value === "number")) {
    const isWide = Math.min(...values) > 0 && Math.max(...values) >= 20 * Math.min(...values);
    const tickvals = indices(32).map((step) => Number(`${step % 2 ? 3 : 1}e${(step >> 1) - 8}`));
    const xaxis = isWide ? { type: "log", tickvals, ticktext: tickvals.map(String) } : {};
    return plot(holder, [trialDots(having, best, values)], { xaxis });
  }
  const kinds = [...new Set(values.map(String))].sort();
  plot(holder, [trialDots(having, best, values.map((value) => kinds.indexOf(String(value))))],
    { xaxis: { ...ticks(kinds, 8), range: [-0.5, kinds.length - 0.5] } });
}

function drawSearch(section, { measure, trials, best }) {
  const scored = trials.filter(({ score }) => score !== null), numbers = scored.map(({ number }) => number);
  const better = measure.higher_is_better ? Math.max : Math.min;
  const soFar = scored.map((_, at) => better(...scored.slice(0, at + 1).map(({ score }) => score)));
  plot(section.querySelector(".progress"), [
    { x: numbers, y: soFar, mode: "lines", line: { shape: "hv", color: ORANGE, width: 1.5 }, hoverinfo: "skip" },
    trialDots(scored, best, numbers),
  ], {
    xaxis: { title: { text: "trial" }, showgrid: false, dtick: Math.ceil(trials.length / 20) },
    yaxis: { title: { text: `${inert(measure.title)}, ${direction(measure)}`, standoff: 10 } },
  });

  const names = [...new Set(trials.flatMap(({ settings }) => Object.keys(settings)))];
  const varied = names.filter((name) => new Set(trials.map(({ settings }) => String(settings[name]))).size > 1);
  panels(section.querySelector(".panels"), varied.map((name) => heading(name)))
    .forEach((holder, at) => drawSetting(holder, scored, best, varied[at]));

  const sign = measure.higher_is_better ? -1 : 1;
  const ranked = [...scored.toSorted((one, other) => sign * (one.score - other.score)), ...trials.filter(({ score }) => score === null)];
  const rows = ranked.map(({ number, status, score, seconds, settings, cause }) =>
    [number, status, score, seconds?.toFixed(1), ...varied.map((name) => settings[name]), cause]);
  section.querySelector(".tables").append(
    table(["trial", "status", measure.title, "seconds", ...varied, ""], rows, ranked.findIndex(({ number }) => number === best)));
}
