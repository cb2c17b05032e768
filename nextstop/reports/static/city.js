// The city map and its time slider.

const HEAT = ["#fbdc8e", "#f8b45a", "#f0853c", "#db5433", "#ab2a43", "#6c1552", "#2d0b46"];
const FRAME_MILLISECONDS = 180;

/** Float32s from base64 of their deflated bytes: all first bytes, then all second ones. */
async function unpacked(text) {
  const deflated = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const bytes = new Uint8Array(planes.length), count = planes.length / 4;
  for (let at = 0; at < bytes.length; at++) bytes[at] = planes[(at & 3) * count + (at >> 2)];
  return new Float32Array(bytes.buffer);
}

/** The lower bounds of the colours, the same in every frame, from the series 1, 2, 5, 10. */
function classesOf(people) {
  const most = largest(people);
  const least = people.reduce((low, value) => (value > 0 ? Math.min(low, value) : low), most);
  const round = indices(30).map((step) => ([1, 2, 5][step % 3] * 10 ** Math.floor(step / 3)) / 10);
  const inside = round.filter((bound) => bound > least && bound <= most);
  const stride = inside.length < 10 ? 1 : 2;
  const kept = inside.filter((_, at) => (inside.length - 1 - at) % stride === 0);
  return [least, ...kept.slice(1 - HEAT.length)];
}

async function drawCity(section, city, atlas) {
  const { tiles, times, unplaced } = city, size = tiles.x.length;
  const people = await unpacked(city.people), classes = classesOf(people);
  const colors = classes.length > 4 ? HEAT.slice(-classes.length) : HEAT.slice(2, 2 + classes.length);
  const frameOf = (frame) => tiles.x.map((_, tile) => people[tile * times.length + frame]);
  const visits = tiles.x.map((_, tile) => sum(people.subarray(tile * times.length, (tile + 1) * times.length)));
  const ranges = atlas.around(tiles.x, tiles.y, visits);
  const occupied = sum(people.map((value) => value > 0)) / times.length;
  const [slider, clock, play, map] = ["input", "output", ".play", ".map"].map((part) => section.querySelector(part));

  const side = tiles.meters < 1000 ? `${tiles.meters} m` : `${tiles.meters / 1000} km`;
  const keys = classes.map((bound, level) =>
    swatch(colors[level], level || bound >= 1 ? `${counted(bound)}+` : "over 0"));
  section.querySelector(".key").append(heading(`People in a square of ${side}`), ...keys);

  function show() {
    const frame = slider.valueAsNumber, values = frameOf(frame);
    const filled = indices(size).filter((tile) => values[tile] > 0);
    const classOf = (tile) => classes.findLastIndex((bound) => values[tile] >= bound);
    const where = (tile) => atlas.where(tiles.x[tile], tiles.y[tile]);
    const hover = {
      x: filled.map((tile) => tiles.x[tile]), y: filled.map((tile) => tiles.y[tile]),
      customdata: filled.map((tile) => values[tile]), mode: "none", showlegend: false,
      hovertemplate: `%{customdata:,.1~f} at ${atlas.inDegrees ? "%{y:.4f}, %{x:.4f}" : "x %{x}, y %{y}"}<extra></extra>`,
    };
    atlas.draw(map, [hover], ranges, "city", tileShapes(tiles, classOf, colors, occupied));
    clock.textContent = times[frame];
    slider.setAttribute("aria-valuetext", times[frame]);
    const others = Object.entries(unplaced).map(([name, counts]) => [name, counted(counts[frame])]);
    section.querySelector(".totals").replaceChildren(
      factList({ "people on the map": counted(sum(values)), ...Object.fromEntries(others) }));
    const busiest = filled.sort((one, other) => values[other] - values[one]).slice(0, 8);
    section.querySelector(".busiest").replaceChildren(
      heading("Busiest now"),
      table([atlas.inDegrees ? "latitude, longitude" : "cell", "people"],
        busiest.map((tile) => [where(tile), counted(values[tile])])));
  }

  let timer = null;
  function advance() {
    slider.value = (slider.valueAsNumber + 1) % times.length;
    show();
    timer = setTimeout(advance, FRAME_MILLISECONDS);
  }
  play.onclick = () => {
    play.textContent = timer ? "Play" : "Pause";
    if (timer) timer = clearTimeout(timer);
    else advance();
  };
  slider.oninput = show;
  slider.value = Math.max(times.findIndex((time) => time.endsWith("12:00")), 0);
  show();
}
