// Maps without a map server: the data's own density, in grey, gives the city its shape.

const GREYS = ["#f3f4f6", "#eaecf0", "#dfe2e8", "#d2d7de", "#c2c8d1"];
const FEW_TILES = 250;

/**
 * A shape for each colour, of the tiles in that class. Class -1 is not drawn. Where the `usual`
 * number of tiles is small they would be specks in a large city, and are drawn wider than they are.
 */
function tileShapes(tiles, classOf, colors, usual) {
  const paths = colors.map(() => []);
  const [dx, dy] = [tiles.width / 2, tiles.height / 2];
  tiles.x.forEach((x, tile) => {
    const level = classOf(tile), y = tiles.y[tile];
    if (level < 0) return;
    const [west, east, south, north] = [x - dx, x + dx, y - dy, y + dy].map((v) => v.toFixed(6));
    paths[level].push(`M${west},${south}H${east}V${north}H${west}Z`);
  });
  return colors
    .map((color, level) => ({
      type: "path", path: paths[level].join(""), layer: "below", fillcolor: color,
      line: { color, width: usual < FEW_TILES ? 5 : 0.6 },
    }))
    .filter((shape) => shape.path);
}

function quantile(values, weights, share) {
  const order = indices(values.length).sort((one, other) => values[one] - values[other]);
  let left = share * sum(weights);
  return values[order.find((at) => (left -= weights[at]) <= 0) ?? order.at(-1)];
}

class Atlas {
  constructor({ in_degrees: inDegrees, tiles, weight }) {
    const [least, most] = [0, 0.995].map((share) => quantile(weight, weight.map(() => 1), share));
    const steps = GREYS.map((_, level) => least * (most / least) ** (level / GREYS.length));
    const classOf = (tile) => steps.findLastIndex((step) => weight[tile] >= step);
    Object.assign(this, { inDegrees, tiles, shapes: tileShapes(tiles, classOf, GREYS, weight.length) });
  }

  where(x, y) {
    if (!this.inDegrees) return `x ${x}, y ${y}`;
    return `${y.toFixed(4)}, ${(((x + 540) % 360) - 180).toFixed(4)}`;
  }

  /** Ranges around the points. With `weights`, those far from the bulk stay out of view. */
  around(x, y, weights) {
    const range = (values, tile) => {
      const at = (share) => quantile(values, weights ?? values.map(() => 1), share);
      const reach = weights ? 3 * (at(0.75) - at(0.25)) + 10 * tile : Infinity;
      const [low, high] = weights ? [at(0.002), at(0.998)] : [at(0), at(1)];
      const [from, to] = [Math.max(low, at(0.25) - reach), Math.min(high, at(0.75) + reach)];
      const margin = (to - from) * 0.06 + 2 * tile;
      return [from - margin, to + margin];
    };
    return [range(x, this.tiles.width), range(y, this.tiles.height)];
  }

  /** Draw over the backdrop. The user's zoom is kept for as long as `subject` is the same. */
  draw(holder, traces, ranges, subject, shapes = null) {
    const axis = (range, name) => ({
      range: [...range], fixedrange: false, showgrid: false, showline: true, mirror: true,
      linecolor: LINE, nticks: 7, automargin: false, tickfont: { size: 11 },
      ...(this.inDegrees ? { ticksuffix: "°" } : { tickprefix: `${name} ` }),
    });
    if (!holder.data) {
      // Scrolling down the page must not be caught by a map that happens to pass the pointer.
      let clicked = false;
      document.addEventListener("pointerdown", (event) => (clicked = holder.contains(event.target)));
      document.addEventListener("wheel", (event) => (clicked &&= holder.contains(event.target)), true);
      holder.addEventListener("wheel", (event) => clicked || event.stopPropagation(), true);
    }
    const layout = {
      xaxis: axis(ranges[0], "x"),
      yaxis: { ...axis(ranges[1], "y"), scaleanchor: "x", scaleratio: this.tiles.width / this.tiles.height },
      // Marks are harder to see on grey than tiles are.
      shapes: [...this.shapes.map((shape) => ({ ...shape, opacity: shapes ? 1 : 0.55 })), ...(shapes ?? [])],
      margin: { l: 58, r: 1, t: shapes ? 1 : 30, b: 22 },
      dragmode: "pan",
      uirevision: subject,
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    };
    plot(holder, traces, layout, { scrollZoom: true, doubleClick: false });
    holder.removeAllListeners("plotly_doubleclick");
    holder.on("plotly_doubleclick", () =>
      Plotly.relayout(holder, { "xaxis.range": [...ranges[0]], "yaxis.range": [...ranges[1]] }));
  }
}
