"use strict";
// Text from the run only ever becomes a text node.
const MAX_CELLS = 12000, MAX_LANES = 400, WIDTH = 1180, MARGIN = 150;

function add(parent, tag, attributes = {}, text = "") {
  const inSvg = tag === "svg" || parent instanceof SVGElement;
  const node = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  if (text) node.textContent = text;
  return parent.appendChild(node);
}

function duration(seconds) {
  if (seconds < 120) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 7200 ? `${+(seconds / 60).toFixed(1)} min` : `${+(seconds / 3600).toFixed(1)} h`;
}

function localTime(moment) {
  const date = { weekday: "short", year: "numeric", month: "short", day: "numeric" };
  return new Date(moment).toLocaleString(undefined, { ...date, hour: "2-digit", minute: "2-digit", timeZoneName: "short" });
}

// People know the ranks of a Slurm array by its task ids.
const numberOf = (data, rank) => data.task_ids[rank] ?? rank;
const rankOf = (data, number) => (data.task_ids.length ? data.task_ids.indexOf(number) : number);

function attemptsOf(data, rank) {
  return (data.attempts[rank] || []).map(([number, current, start, seconds, megabytes, excerpt, ...places]) => {
    const [result, host, file, phrase, decision] = places.map(place => data.texts[place]);
    return { rank, number, current, start, seconds, megabytes, result, host, file, phrase, decision, excerpt };
  });
}

function setUpCommand(box) {
  const code = box.querySelector("code"), button = add(box, "button", { type: "button" }, "Copy");
  // A browser would break a line at any hyphen, which splits an option on a narrow screen.
  const pieces = code.textContent.split(/( )/);
  code.replaceChildren();
  for (const piece of pieces) piece === " " ? code.append(piece) : add(code, "span", { class: "word" }, piece);
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected"; // a page that came over plain HTTP has no clipboard
    }
  });
}

function addCopyable(parent, label, text) {
  add(parent, "p", { class: "hint" }, label);
  const box = add(parent, "div", { class: "command" });
  add(box, "code", {}, text);
  setUpCommand(box);
}

function drawDetail(panel, data, rank, kind, link) {
  const [label, style] = data.kinds[kind], attempts = attemptsOf(data, rank).reverse();
  const addExcerpt = lines => lines?.length && add(panel, "pre", {}, lines.map(place => data.texts[place]).join("\n"));
  panel.replaceChildren();
  add(add(panel, "h3", {}, `Rank ${numberOf(data, rank)}: ${label} `), "a", { href: link }, "Link");
  if (data.dropped[rank]) add(panel, "p", {}, `Left out with --drop-input: ${data.dropped[rank].join(", ")}`);
  // The journal keeps the log of every failed attempt. A command that succeeded in silence, or was stopped, has no file.
  const padded = String(rank).padStart(5, "0"), last = attempts[0];
  const evidenceOf = each => `${data.folder}/rankmedic/evidence/${padded}.${each.number}.log`;
  if (last?.result === "failed") {
    addCopyable(panel, "Its log, without the middle if it was over 320 kB", evidenceOf(last));
    // A rank that was killed may not have stored this file.
    if (!data.is_command) addCopyable(panel, "The whole of what datatrove logged", `${data.folder}/logs/task_${padded}.log`);
  } else if (style !== "open" && style !== "running" && (!data.is_command || last?.number > 1)) {
    addCopyable(panel, "Its log", `${data.folder}/logs/task_${padded}.log`);
  } else if (last) {
    addCopyable(panel, "To read its log", `${data.logs} ${numberOf(data, rank)}`);
  }
  if (data.rerun && !["complete", "recovered", "lacking", "running"].includes(style)) {
    addCopyable(panel, "To run only this rank again", data.rerun.join(numberOf(data, rank)));
  }
  addExcerpt(data.excerpts[rank]);
  for (const each of attempts) {
    const outcome = each.phrase || (each.result === "open" ? "not ended" : each.result);
    add(panel, "h4", {}, `Attempt ${each.number}: ${outcome}${each.current ? "" : " (an earlier run)"}`);
    const facts = [localTime(each.start * 1000), duration(each.seconds), each.host,
      each.megabytes && `${each.megabytes} MB at most`, each.file];
    add(panel, "p", { class: "hint" }, facts.filter(Boolean).join(" · "));
    addExcerpt(each.excerpt);
    if (each.decision) add(panel, "p", {}, each.decision);
    if (each !== last && each.result === "failed") addCopyable(panel, "The log of this attempt", evidenceOf(each));
  }
}

function drawMap(section, data, kindOf) {
  const legend = section.querySelector(".legend"), map = section.querySelector(".map");
  for (const [label, style, glyph, count] of data.kinds.filter(kind => kind[3]).slice(0, 32)) {
    const item = add(legend, "li");
    add(item, "span", { class: `cell ${style}` }, glyph);
    item.append(` ${label} (${count.toLocaleString("en")})`);
  }
  const span = Math.ceil(kindOf.length / MAX_CELLS), cells = document.createDocumentFragment();
  // A cell that stands for several ranks shows the one that most needs attention.
  const weight = kind => (data.kinds[kind][1].startsWith("failed") ? 3 : Math.min(kind, 2));
  for (let first = 0; first < kindOf.length; first += span) {
    let rank = first;
    for (let other = first; other < Math.min(first + span, kindOf.length); other++) {
      if (weight(kindOf[other]) > weight(kindOf[rank])) rank = other;
    }
    const [label, style, glyph] = data.kinds[kindOf[rank]];
    add(cells, "span", { class: `cell ${style}`, "data-rank": numberOf(data, rank), title: `Rank ${numberOf(data, rank)}: ${label}` }, glyph);
  }
  map.classList.toggle("dense", kindOf.length > 600);
  map.classList.toggle("tiny", kindOf.length > 2500);
  map.append(cells);
  if (span > 1) add(map.parentNode, "p", { class: "hint" }, `Each cell stands for ${span} ranks.`);
  return span;
}

function drawTimeline(section, data) {
  const ranks = Object.keys(data.attempts).map(rank => attemptsOf(data, +rank).filter(each => each.current));
  const attempts = ranks.flat().sort((a, b) => a.start - b.start), hosts = new Map();
  if (!attempts.length) return;
  for (const each of attempts) {
    const name = each.host || "no host";
    if (!hosts.has(name)) hosts.set(name, { name, lanes: [], failures: 0 });
    const host = (each.row = hosts.get(name)), free = host.lanes.findIndex(end => end <= each.start + 0.02);
    each.lane = free < 0 ? host.lanes.length : free;
    host.lanes[each.lane] = each.start + each.seconds;
    host.failures += each.result === "failed";
  }
  const rows = [...hosts.values()].sort((a, b) => b.failures - a.failures || a.name.localeCompare(b.name));
  const lanes = rows.reduce((sum, host) => sum + host.lanes.length, 0);
  const height = Math.max(2, Math.min(18, (2 * MAX_LANES) / lanes)), gap = height > 4 ? 2 : 0.3;
  const began = attempts[0].start, length = attempts.reduce((most, a) => Math.max(most, a.start + a.seconds - began), 1);
  const x = time => MARGIN + ((time - began) / length) * (WIDTH - MARGIN - 30);
  const y = each => each.row.top + each.lane * height;
  const box = section.querySelector(".timeline");
  const frame = add(box, "div", { class: "scroll", tabindex: 0, role: "group", "aria-label": "Timeline" });
  const svg = add(frame, "svg", { role: "img", "aria-label": "Attempts by host, over time" });
  const hatch = add(svg, "pattern", { id: `hatch-${section.id}`, width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" });
  svg.style.setProperty("--hatch", `url(#${hatch.id})`);
  add(hatch, "line", { class: "hatch", y2: 5 });
  let top = 20;
  for (const host of rows) {
    host.top = top + 3;
    add(svg, "line", { class: "grid", x1: 0, x2: WIDTH, y1: top, y2: top });
    add(svg, "text", { y: top + 13 }, host.name.length > 24 ? `${host.name.slice(0, 23)}…` : host.name);
    top += Math.max(12, host.lanes.length * height) + 5;
  }
  const steps = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
  const step = steps.find(each => length / each <= 10) || length / 10;
  for (let time = 0; time <= length; time += step) {
    add(svg, "line", { class: "grid", x1: x(began + time), x2: x(began + time), y1: 16, y2: top });
    add(svg, "text", { x: x(began + time), y: 11, "text-anchor": "middle" }, time ? `+${duration(time)}` : new Date(began * 1000).toLocaleTimeString());
  }
  for (const each of attempts) {
    const width = Math.max(1.5, x(each.start + each.seconds) - x(each.start) - 1);
    const bar = add(svg, "rect", { class: each.result, "data-rank": numberOf(data, each.rank), x: x(each.start), y: y(each), width, height: height - gap });
    if (each.phrase || attempts.length < 2000) add(bar, "title", {}, `Rank ${numberOf(data, each.rank)}: ${each.phrase || each.result}`);
  }
  for (const own of ranks) {
    own.slice(1).forEach((next, place) => {
      const last = own[place], middle = (height - gap) / 2;
      add(svg, "line", { class: "wait", x1: x(last.start + last.seconds), y1: y(last) + middle, x2: x(next.start), y2: y(next) + middle });
    });
  }
  svg.setAttribute("viewBox", `0 0 ${WIDTH} ${top}`);
  if (data.abridged) add(box, "p", { class: "hint" }, "Ranks that succeeded at once are left out.");
  box.hidden = false;
}

// Returns a function that opens a rank, given its number as it was typed.
function setUpStage(section, data, number) {
  const input = section.querySelector("input"), panel = section.querySelector(".detail");
  const kindOf = data.runs.flatMap(([kind, count]) => Array(count).fill(kind));
  const troubled = kindOf.flatMap((kind, rank) => (kind ? [rank] : []));
  const span = drawMap(section, data, kindOf), linkTo = rank => `#stage=${number}&rank=${numberOf(data, rank)}`;
  drawTimeline(section, data);

  function show(text) {
    const rank = /^\s*\d[\d,]*\s*$/.test(text) ? rankOf(data, Number(text.replaceAll(",", ""))) : NaN;
    section.querySelector(".chosen")?.classList.remove("chosen");
    if (!(rank in kindOf)) {
      panel.replaceChildren();
      add(panel, "p", {}, `${text.trim() && `There is no rank ${text}. `}This stage has ranks ${numberOf(data, 0)} to ${numberOf(data, kindOf.length - 1)}.`);
      return null;
    }
    section.querySelector(".map").children[Math.floor(rank / span)].classList.add("chosen");
    drawDetail(panel, data, rank, kindOf[rank], linkTo(rank));
    return rank;
  }

  function choose(text) {
    input.value = text;
    const rank = show(input.value);
    if (rank !== null) history.replaceState(null, "", linkTo(rank));
  }

  function neighbour(step) {
    const inOrder = step > 0 ? troubled : [...troubled].reverse();
    const current = rankOf(data, Number(input.value));
    return numberOf(data, inOrder.find(rank => (rank - current) * step > 0) ?? inOrder[0]);
  }

  section.addEventListener("click", ({ target }) => {
    const { rank, step } = target.dataset;
    if (!rank && !step) return;
    choose(rank ?? neighbour(Number(step)));
    input.scrollIntoView({ block: "nearest" });
  });
  input.addEventListener("input", () => choose(input.value));
  for (const event of ["focus", "click"]) input.addEventListener(event, () => input.select());
  for (const button of section.querySelectorAll("[data-step]")) button.hidden = !troubled.length;
  const firstFailed = troubled.find(rank => data.kinds[kindOf[rank]][1].startsWith("failed"));
  input.value = numberOf(data, firstFailed ?? troubled[0] ?? 0);
  show(input.value);
  return text => {
    choose(text);
    input.focus({ preventScroll: true });
    section.querySelector(".panel").scrollIntoView();
  };
}

document.querySelectorAll(".command").forEach(setUpCommand);
for (const time of document.querySelectorAll("time")) [time.title, time.textContent] = [time.textContent, localTime(time.dateTime)];

const sections = document.querySelectorAll(".stage");
const stages = JSON.parse(document.getElementById("data")?.textContent ?? "[]");
const openers = stages.map((data, place) => setUpStage(sections[place], data, place + 1));

function followLink() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (fields.has("rank")) openers[(fields.get("stage") ?? 1) - 1]?.(fields.get("rank"));
}
addEventListener("hashchange", followLink);
// A link to the address that the page already has raises no hashchange.
addEventListener("click", ({ target }) => target.closest("a")?.href === location.href && followLink());
followLink();
