// Plotly figures. Plotly reads tags and entities in its labels, so logged text goes through `plain`.

const COLOURS = { blue: "#2563eb", green: "#0f8a5f", red: "#cf3b3b", amber: "#d97706", purple: "#8b46c9", grey: "#94a0b0" };
const STATES = {
  committed: { color: COLOURS.green },
  tried: { color: COLOURS.blue },
  failed: { color: COLOURS.red, symbol: "x" },
  untried: { color: COLOURS.grey, symbol: "circle-open" },
};
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const brief = (text, most) => plain(text.length > most ? `${text.slice(0, most)}…` : text);
const axis = (text, more) => ({ title: { text }, automargin: true, zeroline: false, ...more });

// Plotly needs the element's size, so a figure is drawn by `drawCharts` once it is in the page.
function chart(traces, layout) {
  const element = el("div.chart");
  element.draw = () =>
    Plotly.newPlot(
      element,
      traces,
      {
        height: 240,
        margin: { l: 10, r: 10, t: 10, b: 10 },
        font: { family: "system-ui, sans-serif", size: 12 },
        colorway: Object.values(COLOURS),
        hoverlabel: { align: "left", namelength: -1 },
        legend: { orientation: "h", y: 1, yanchor: "bottom" },
        ...layout,
      },
      { displayModeBar: false, responsive: true },
    );
  return element;
}

const drawCharts = (root) => Promise.all([...root.querySelectorAll(".chart")].map((element) => element.draw()));

function histogram(values, label) {
  const trace = { type: "histogram", x: values.filter((value) => value != null), nbinsx: 40 };
  return chart([trace], { height: 280, xaxis: axis(label), yaxis: axis("runs"), bargap: 0.08 });
}

function bars(pairs, label) {
  const places = pairs.map((_, place) => place);
  const yaxis = axis("", { tickvals: places, ticktext: pairs.map(([name]) => `${brief(name, 24)} `), autorange: "reversed" });
  const trace = { type: "bar", orientation: "h", y: places, x: pairs.map(([, count]) => count), hoverinfo: "x" };
  return chart([trace], { height: 280, xaxis: axis(label), yaxis });
}

// One row for each model call: the call, then the chunk of actions that it led to.
function timeline({ rounds, tried }) {
  const timed = rounds.some((round) => round.seconds || round.actions.some((action) => action.seconds));
  const kinds = { "not committed": "#c9d0da", model: COLOURS.blue, "small policy": COLOURS.green, action: COLOURS.amber, failed: COLOURS.red };
  const spans = timed ? tried.map((span) => ({ ...span, kind: "not committed" })) : [];
  rounds.forEach((round, y) => {
    const small = round.gate?.decision === "taken" && !round.gate.shadow;
    if (round.model != null) spans.push({ ...round, y, label: round.model, kind: round.error ? "failed" : small ? "small policy" : "model" });
    for (const action of round.actions) spans.push({ ...action, y, label: action.call, kind: action.failed ? "failed" : "action" });
  });
  if (!timed) spans.forEach((span, place) => Object.assign(span, { start: place, seconds: 0.9 }));
  const traces = Object.entries(kinds).map(([name, color]) => {
    const own = spans.filter((span) => span.kind === name);
    return {
      type: "bar",
      orientation: "h",
      name,
      width: 0.6,
      y: own.map((span) => span.y),
      base: own.map((span) => span.start),
      x: own.map((span) => span.seconds || 1e-6),
      marker: { color, line: { color, width: 2 } },
      hoverinfo: "text",
      hovertext: own.map((span) => brief(span.label, 90) + (timed ? `<br>${number(span.seconds, 3)} s` : "")),
    };
  });
  const ticktext = rounds.map((round, y) => {
    const names = round.actions.map((action) => action.name).join(", ");
    return `${brief(names || (round.error ? "error" : round.unrun?.length ? "calls that did not run" : "reply"), 44)}  <b>${y + 1}</b> `;
  });
  const figure = chart(traces, {
    height: 100 + 22 * rounds.length,
    barmode: "overlay",
    showlegend: true,
    xaxis: axis(timed ? "seconds" : "steps (the log has no times)", { rangemode: "tozero" }),
    yaxis: axis("", { tickvals: rounds.map((_, y) => y), ticktext, range: [rounds.length - 0.5, -0.5] }),
  });
  return el("div.scroll", {}, figure);
}

function tree({ nodes }) {
  const [depth, rows] = ["x", "y"].map((key) => Math.max(...nodes.map((node) => node[key])));
  const label = (node) => plain(node.label) + (node.probability == null ? "" : ` <b>${plain(percent(node.probability))}</b>`);
  const edges = (committed, line) => {
    const own = nodes.filter((node) => node.parent != null && (node.state === "committed") === committed);
    const x = own.flatMap((node) => [nodes[node.parent].x, nodes[node.parent].x + 0.08, node.x, null]);
    const y = own.flatMap((node) => [nodes[node.parent].y, node.y, node.y, null]);
    return { x, y, mode: "lines", line, hoverinfo: "skip", showlegend: false };
  };
  const points = Object.entries(STATES).map(([name, marker]) => {
    const own = nodes.filter((node) => node.state === name);
    return {
      name,
      mode: "markers+text",
      x: own.map((node) => node.x),
      y: own.map((node) => node.y),
      text: own.map(label),
      textposition: "top left",
      textfont: { size: 11, color: name === "untried" ? "#6b7686" : "#1c2430" },
      marker: { ...marker, opacity: 1, line: { width: 1, color: marker.color }, size: 8 },
      hoverinfo: "text",
      hovertext: own.map((node) => `${label(node)}<br>${brief(node.note ?? "", 120)}`),
    };
  });
  const figure = chart([edges(false, { color: "#c9d0da", width: 1 }), edges(true, { color: COLOURS.green, width: 2.5 }), ...points], {
    height: 90 + 30 * rows,
    showlegend: true,
    xaxis: { visible: false, range: [-0.15 - 0.03 * depth, 1.02 * depth + 0.02] },
    yaxis: { visible: false, range: [rows + 0.5, -1] },
  });
  const level = 6 * Math.max(...nodes.map((node) => node.label.length)) + 70;
  Object.assign(figure.style, { minWidth: `${depth * level}px`, maxWidth: `${Math.max(480, 2 * depth * level)}px` });
  return el("div.scroll", {}, figure);
}

function lines(series, xaxis, yaxis, height = 260) {
  const traces = series.map((each) => ({ mode: each.x.length > 40 ? "lines" : "lines+markers", ...each, name: plain(each.name) }));
  return chart(traces, { height, xaxis, yaxis, showlegend: series.length > 1 });
}

function interval({ difference, interval: [low, high] }, margin) {
  const range = { x: [100 * low, 100 * high], y: [0, 0], mode: "lines", line: { width: 4, color: COLOURS.blue }, hoverinfo: "x" };
  const point = { x: [100 * difference], y: [0], mode: "markers", marker: { size: 12, color: COLOURS.blue }, hoverinfo: "x" };
  const limit = { x: [-100 * margin, -100 * margin], y: [-1, 1], mode: "lines", line: { dash: "dash", color: COLOURS.red }, hoverinfo: "x" };
  const xaxis = axis("difference in points, with the margin dashed", { zeroline: true, range: [100 * Math.min(low, -margin) - 2, 100 * Math.max(high, 0) + 2] });
  return chart([range, point, limit], { height: 110, showlegend: false, xaxis, yaxis: { visible: false } });
}
