// Checks the retention card's numbers and draws the chart as they are typed. The server checks them again.
// Every page also works without this script.
"use strict";

const HEIGHT = 240;
const MARGIN = { top: 40, right: 14, bottom: 40, left: 58 };

function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toFixed(1))} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

/** The smallest of 1, 2, 5, 10, 20 and so on that is at least `value`. */
function round(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value);
}

function add(parent, name, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", name));
  Object.entries(attributes).forEach(([key, value]) => element.setAttribute(key, value));
  element.textContent = text;
  return element;
}

/** `due` is the server's count of what the next sweep deletes, once that has arrived. */
function draw(chart, hot, cold, due) {
  const bytes = JSON.parse(chart.dataset.bytes);
  const tiered = chart.dataset.tiered === "true";
  const coldBytes = JSON.parse(chart.dataset.coldBytes);
  const width = chart.clientWidth;
  const inner = width - MARGIN.left - MARGIN.right;
  const days = Math.ceil(Math.max(bytes.length, cold) * 1.08);
  const daysPerBar = round((days * 5) / inner);

  // A bar that spans the hot or the cold line is stacked, with one part for each side of the line.
  const bars = [];
  const totals = { hot: 0, cold: 0, gone: 0 };
  bytes.forEach((amount, age) => {
    // Data that has moved stays cold, whatever the hot days and the tier are now.
    const inTier = tiered && age >= hot ? amount : Math.min(amount, coldBytes[age] ?? 0);
    const shares = age >= cold ? { gone: amount } : { hot: amount - inTier, cold: inTier };
    for (const [share, part] of Object.entries(shares)) {
      (bars[Math.floor(age / daysPerBar)] ??= { hot: 0, cold: 0, gone: 0 })[share] += part;
      totals[share] += part;
    }
  });
  const tallest = Math.max(...bars.map((bar) => bar.hot + bar.cold + bar.gone), 1);
  const step = round(tallest / 4);
  const top = step * Math.ceil(tallest / step);
  const x = (age) => MARGIN.left + (age / days) * inner;
  const y = (amount) => HEIGHT - MARGIN.bottom - (amount / top) * (HEIGHT - MARGIN.top - MARGIN.bottom);

  chart.replaceChildren();
  const svg = add(chart, "svg", { width: "100%", height: HEIGHT, role: "img", "aria-label": "Bytes by age in days; the totals follow" });
  for (let amount = 0; amount <= top; amount += step) {
    add(svg, "line", { class: "grid", x1: x(0), x2: x(days), y1: y(amount), y2: y(amount) });
    add(svg, "text", { x: x(0) - 6, y: y(amount) + 4, "text-anchor": "end" }, size(amount));
  }
  for (let age = 0; age <= days; age += round((days * 50) / inner)) {
    add(svg, "text", { x: x(age), y: y(0) + 16, "text-anchor": "middle" }, age);
  }
  const unit = daysPerBar > 1 ? `, ${daysPerBar} to a bar` : "";
  add(svg, "text", { x: x(days / 2), y: HEIGHT - 4, "text-anchor": "middle" }, `Age in days${unit}`);
  bars.forEach((bar, position) => {
    let below = 0;
    for (const [share, amount] of Object.entries(bar).filter(([, amount]) => amount > 0)) {
      const box = { x: x(position * daysPerBar) + 0.5, width: x(daysPerBar) - x(0) - 1, height: y(0) - y(amount) };
      add(add(svg, "rect", { class: share, y: y((below += amount)), ...box }), "title", {}, size(amount));
    }
  });
  for (const [id, age, level, label] of [["hot-line", hot, 12, "Hot"], ["cold-line", cold, 30, "Cold"]]) {
    const limit = add(svg, "g", { id, class: "limit" });
    const fits = x(age) + 110 < width;
    add(limit, "line", { x1: x(age), x2: x(age), y1: level - 10, y2: y(0) });
    const text = `${label}: ${age} ${age === 1 ? "day" : "days"}`;
    add(limit, "text", { x: x(age) + (fits ? 5 : -5), y: level, "text-anchor": fits ? "start" : "end" }, text);
  }

  // The bars spread each fragment evenly over its days, and know of no hold or rule. So only the server says what goes.
  const legend = {
    hot: `About ${size(totals.hot)} stays hot`,
    cold: (tiered || totals.cold > 0) && `About ${size(totals.cold)} is in the cold tier${tiered ? " or belongs there" : ""}`,
    gone: `Past the cold days, or due by a rule${due ? `: ${due.text}` : ""}`,
  };
  const items = Object.entries(legend).filter(([, text]) => text).map(([className, textContent]) =>
    Object.assign(document.createElement("li"), { className, textContent }));
  document.getElementById("legend").replaceChildren(...items);
}

function watch(form) {
  const { hot_days: hot, cold_days: cold } = form.elements;
  const [chart, error] = [document.getElementById("chart"), document.getElementById("window-error")];
  let shown = null;
  let [due, countedDays, timer] = [];

  /** Asks the server what the days would delete, once the typing has paused. */
  function count([hotDays, coldDays]) {
    if (!chart.dataset.due || countedDays === coldDays) return;
    [due, countedDays] = [null, coldDays];
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const counted = await fetch(`${chart.dataset.due}?hot_days=${hotDays}&cold_days=${coldDays}`).then((answer) => answer.json()).catch(() => null);
      if (countedDays === coldDays) draw(chart, ...shown, (due = counted));
    }, 300);
  }

  /** Marks what is wrong, and returns the field to correct if there is one. */
  function check() {
    let wrong = [hot, cold].find((field) => !field.validity.valid);
    let message = wrong && `${wrong.labels[0].textContent} must be a whole number from ${wrong.min} to ${wrong.max}.`;
    if (!wrong && cold.valueAsNumber < hot.valueAsNumber) {
      [wrong, message] = [cold, `Cold days (${cold.value}) must be at least hot days (${hot.value}).`];
    }
    [hot, cold].forEach((field) => field.setAttribute("aria-invalid", field === wrong));
    Object.assign(error, { textContent: message ?? "", hidden: !wrong });
    shown = wrong ? shown : [hot.valueAsNumber, cold.valueAsNumber];
    if (chart && shown) {
      count(shown);
      draw(chart, ...shown, due);
    }
    return wrong;
  }

  form.noValidate = true;
  form.addEventListener("input", check);
  form.addEventListener("submit", (event) => {
    const wrong = !event.submitter?.formNoValidate && check();
    if (wrong) {
      event.preventDefault();
      wrong.focus();
    }
  });
  addEventListener("resize", check);
  addEventListener("pageshow", check);
  check();
}

document.querySelectorAll("form#retention").forEach(watch);

// "Saved" must not stand beside values that were typed afterwards, or come back with the page.
for (const event of ["input", "pagehide"]) {
  addEventListener(event, () => document.querySelectorAll(".notice").forEach((notice) => notice.remove()));
}

// A page that answered a form counts as fetched from now on, so Back and a reload do not send the form again.
history.replaceState(null, "", location.href);

// A double click sends a form once.
let sentAt = -Infinity;
addEventListener("submit", (event) => {
  if (event.timeStamp - sentAt < 1000) event.preventDefault();
  if (event.defaultPrevented) return;
  sentAt = event.timeStamp;
  // Once a yes is on its way, there is nothing left to cancel.
  if (event.submitter?.id !== "cancel") event.target.querySelector("#cancel")?.remove();
});

document.querySelectorAll("#print").forEach((button) => Object.assign(button, { hidden: false, onclick: () => print() }));
