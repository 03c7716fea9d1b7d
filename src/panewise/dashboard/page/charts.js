// What is drawn by Chart.js: curves, the timeline of sessions, and the throughput.

import { $, DAY, HOUR, MINUTE, SECOND, element, fill, moment, number, reading, stretch } from "./text.js";

const PALETTE = ["#4cc2ff", "#ffc857", "#5ee0a0", "#ff7f9f", "#b69cff", "#ff9d5c", "#5fe3e0", "#c9d66b"];
const GRID = { color: "#ffffff12", drawTicks: false };
const STEPS = [
  ...[1, 5, 10, 50, 100, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14, 28, 91, 182, 365].map((count) => count * DAY),
];
const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

Object.assign(Chart.defaults, { color: "#93a1b8", animation: false, maintainAspectRatio: false, locale: "en" });
Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
Chart.defaults.plugins.legend.display = false;

function draw(canvas, type, data, options) {
  Chart.defaults.font.size = Math.round(0.85 * rem());
  const chart = Chart.getChart(canvas);
  if (chart?.config.type !== type) {
    chart?.destroy();
    new Chart(canvas, { type, data, options });
    return;
  }
  Object.assign(chart, { data, options }).update();
}

// The library's own time axis reads the browser's zone, and results are in the job's.
function timeAxis(zone, min, max) {
  const rough = (max - min) / Math.max(2, $("#plot").clientWidth / (6.5 * rem()));
  const step = STEPS.find((step) => step >= rough) ?? Math.ceil(rough / (365 * DAY)) * 365 * DAY;
  const clock = reading(max, zone);
  const shift = Date.parse(`${clock.date}T${clock.time}.${clock.millis}Z`) - max || 0;
  const ticks = [];
  for (let at = Math.ceil((min + shift) / step) * step - shift; at <= max; at += step) ticks.push({ value: at });
  function callback(value, i) {
    const { date, time, millis } = reading(step < DAY ? value : value + 2 * HOUR, zone); // a clock change keeps the day
    if (step >= DAY) return date;
    const text = step < SECOND ? `${time}.${millis}` : step < MINUTE ? time : time.slice(0, 5);
    return i && reading(value - step, zone).date === date ? text : [text, date];
  }
  const afterBuildTicks = (axis) => (axis.ticks = [...ticks]);
  const style = { callback, maxRotation: 0, padding: 8, autoSkip: false };
  return { type: "linear", min, max, afterBuildTicks, ticks: style, grid: GRID, border: { display: false } };
}

// A key keeps its colour for as long as it is on the chart.
let colours = new Map();

function paint(keys) {
  colours = new Map([...colours].filter(([key]) => keys.includes(key)));
  for (const key of keys.filter((key) => !colours.has(key))) {
    colours.set(key, PALETTE.find((colour) => ![...colours.values()].includes(colour)));
  }
}

export function curves(view, measure, running) {
  paint(view.series.map(({ key }) => key));
  const across = (from, to) => view.gap && to - from > view.gap;
  const datasets = view.series.map(({ key, points }) => {
    const [colour, own] = [colours.get(key), points[measure]];
    const alone = (i) => [i - 1, i + 1].every((j) => !own[j] || across(0, Math.abs(own[j][0] - own[i][0])));
    const inGap = (value) => ({ p0, p1 }) => (across(p0.parsed.x, p1.parsed.x) ? value : undefined);
    return {
      label: key,
      data: own.map(([x, y]) => ({ x, y })),
      borderColor: colour,
      backgroundColor: `${colour}1c`,
      pointBackgroundColor: colour,
      fill: view.series.length === 1 && "start",
      borderWidth: (own.length > 250 ? 0.11 : 0.15) * rem(),
      borderJoinStyle: "round",
      pointRadius: own.map((_, i) => (own.length <= 30 || i === own.length - 1 || alone(i) ? 0.17 * rem() : 0)),
      segment: { borderDash: inGap([2, 5]), borderColor: inGap(`${colour}66`) },
      clip: 8,
    };
  });
  const xs = datasets.flatMap(({ data }) => data.map(({ x }) => x));
  const [min, max] = xs.length ? [Math.min(...xs), Math.max(...xs)] : [0, 0];
  const room = min === max ? MINUTE : 0;
  const counted = { type: "linear", bounds: "data", grid: GRID, ticks: { precision: 0, maxRotation: 0, padding: 8 } };
  const x = view.axis ? timeAxis(view.zone, min - room, max + room) : counted;
  const ys = datasets.flatMap(({ data }) => data.map(({ y }) => y));
  const ticks = { padding: 8, maxTicksLimit: 7, precision: ys.every(Number.isInteger) ? 0 : undefined };
  const beginAtZero = Math.min(...ys) < Math.max(...ys) / 2;
  const callbacks = {
    title: ([{ raw }]) => (view.axis ? moment(raw.x, view.zone) : `Result ${number(raw.x)}`),
    label: ({ dataset, raw }) => ` ${dataset.label || view.measures[measure]}: ${number(raw.y)}`,
  };
  draw($("#chart"), "line", { datasets }, {
    scales: { x, y: { grid: GRID, border: { display: false }, ticks, beginAtZero } },
    layout: { padding: { right: 8 } },
    interaction: { mode: "nearest", axis: "x", intersect: false },
    plugins: { tooltip: { callbacks } },
  });
  fill($("#legend"), datasets.map(({ label, data, borderColor }) => {
    const last = running && data.at(-1)?.x === max ? number(data.at(-1).y) : "";
    const item = element("li", "", element("span", "", label || view.measures[measure]), element("b", "", last));
    item.style.setProperty("--colour", borderColor);
    return item;
  }));
}

export function timeline(view) {
  const data = view.sessions.map(([lane, start, end, ...values]) => ({ y: String(lane), x: [start, end], values }));
  const [min, max] = [Math.min(...data.map(({ x }) => x[0])), Math.max(...data.map(({ x }) => x[1]))];
  const width = Math.max(8, Math.floor($("#plot").clientWidth / (2.5 * rem())));
  const cut = (text) => (text.length > width ? `${text.slice(0, width - 1)}…` : text);
  const dataset = {
    data,
    backgroundColor: data.map(({ y }) => `${PALETTE[y % PALETTE.length]}d9`),
    borderRadius: 0.25 * rem(),
    borderSkipped: false,
    maxBarThickness: 2.2 * rem(),
    barPercentage: 0.8,
    minBarLength: 2,
  };
  const callbacks = {
    title: ([{ raw }]) => [view.lanes[raw.y], stretch(raw.x, view.zone)],
    label: ({ raw }) => view.measures.map((name, i) => `${name}: ${raw.values[i]}`),
  };
  const ticks = { callback: (lane) => cut(view.lanes[lane]), color: "#e8eef8", autoSkip: false };
  draw($("#chart"), "bar", { labels: view.lanes.map((_, lane) => String(lane)), datasets: [dataset] }, {
    indexAxis: "y",
    scales: { x: timeAxis(view.zone, min, max), y: { ticks, grid: { display: false }, border: { display: false } } },
    plugins: { tooltip: { callbacks, displayColors: false } },
  });
}

export function spark(rates) {
  const style = { borderColor: PALETTE[0], backgroundColor: `${PALETTE[0]}22`, borderWidth: 1.5, pointRadius: 0 };
  draw($("#spark"), "line", { labels: [...rates.keys()], datasets: [{ data: rates, fill: true, ...style }] }, {
    scales: { x: { display: false }, y: { display: false, min: 0 } },
    events: [],
  });
}
