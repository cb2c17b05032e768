// One unfinished trip, and where it is likely to end.

function drawTrip(section, trip, atlas) {
  const { answers, prefix, end, places, probability, error_km: errors } = trip;
  const percent = probability.map((share) => (share === null ? null : `${(100 * share).toFixed(1)}%`));
  const ranks = indices(places.length), lastFirst = ranks.toReversed();
  // A trace each, so that a likelier place covers the numbers under it as well as the circles.
  const traces = lastFirst.map((at) => ({
    name: "Ranked places", legendgroup: "ranked", showlegend: at === 0, mode: "markers+text",
    x: [answers.x[at]], y: [answers.y[at]],
    text: [String(at + 1)], textfont: { color: INK, size: 11, weight: 600 },
    hovertext: [`${at + 1}. ${inert(places[at])}<br>${percent[at] ?? ""}`], hoverinfo: "text",
    marker: {
      color: "#f8b45a", line: { color: ORANGE, width: 1 },
      size: 17 + 30 * Math.sqrt(Math.max(probability[at], 0)),
    },
  }));
  if (prefix) {
    traces.unshift({
      name: "Trip so far", ...prefix, mode: "lines+markers", hoverinfo: "name",
      line: { color: ACCENT, width: 2.5 },
      marker: { color: ACCENT, opacity: 1, size: prefix.x.map((_, at) => (at === prefix.x.length - 1 ? 12 : 3)) },
    });
  }
  if (end) {
    traces.push({
      name: "True end", ...end, mode: "markers", hoverinfo: "name",
      marker: { color: GREEN, symbol: "diamond-open", size: 20, line: { width: 2.5 } },
    });
  }
  const likely = ranks.filter((at) => at < 3 || probability[at] === null || probability[at] >= 0.01);
  const along = (axis) => [...likely.map((at) => answers[axis][at]), ...(prefix?.[axis] ?? []), ...(end?.[axis] ?? [])];
  atlas.draw(section.querySelector(".map"), traces, atlas.around(along("x"), along("y")), JSON.stringify([trip.uid, trip.trip]));

  const rows = ranks.map((at) => [at + 1, places[at], percent[at], ...(errors ? [errors[at].toFixed(2)] : [])]);
  const rest = percent[0] === null ? "" : `Elsewhere: ${(100 * Math.max(1 - sum(probability), 0)).toFixed(1)}%.`;
  section.querySelector(".ranks").replaceChildren(
    heading(`User ${trip.uid}, trip ${trip.trip}`),
    table(["rank", "place", "probability", ...(errors ? ["km from the end"] : [])], rows,
      errors ? errors.indexOf(Math.min(...errors)) : -1),
    make("p", { className: "note" }, rest, errors ? " The marked place is the nearest to the true end." : ""));
}

function drawTrips(section, trips, atlas) {
  choices(section.querySelector(".choices"), trips.map(({ uid, trip }) => `${uid} · ${trip}`),
    (chosen) => drawTrip(section, trips[chosen], atlas));
}
