// Draw each section that the page has. `data-drawn` on the body says that all are done.

(async () => {
  const report = JSON.parse(document.getElementById("report").textContent);
  const atlas = report.backdrop && new Atlas(report.backdrop);
  const views = {
    city: drawCity, people: drawPeople, trips: drawTrips, scores: drawScores,
    likeness: drawLikeness, contest: drawContest, search: drawSearch,
  };
  for (const section of document.querySelectorAll("section")) {
    await views[section.id](section, report[section.id], atlas);
    await new Promise((painted) => setTimeout(painted));
  }
  document.body.dataset.drawn = "";
})();
