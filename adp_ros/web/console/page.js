"use strict";
// Everything from the graph goes into the page as textContent, never as markup.
const STATE_MS = 100, FRAME_MS = 66, PATIENCE_MS = 3000, SPEED_SAMPLES = 100, TOP_M_S = 0.2;
const $ = id => document.getElementById(id);
const speeds = [];
let latest = null;

function ask(path, options) {
  return fetch(path + location.search, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
}

async function post(path, body) {
  try {
    const response = await ask(path, { method: "POST", body });
    $("answer").textContent = response.ok ? "" : (await response.json()).error;
    return response.ok;
  } catch {
    $("answer").textContent = "The console did not answer. If the arm moves, cut its power.";
    return false;
  }
}

// Each round waits for the one before, so nothing queues behind a slow browser. A hidden tab asks for nothing.
async function repeat(periodMs, round, failed) {
  for (;;) {
    const pause = new Promise(resolve => setTimeout(resolve, periodMs));
    if (!document.hidden) await round().catch(failed);
    await pause;
  }
}

function say(id, text, tone = "") {
  $(id).textContent = text;
  $(id).className = tone;
}

function fill(id, rows) {
  $(id).replaceChildren();
  for (const cells of rows) {
    const row = $(id).insertRow();
    for (const cell of cells) row.insertCell().append(cell);
  }
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function show(state) {
  latest = state;
  const { status, gate, collection } = state;
  say("state", status ? status.state : "no driver", !status || status.stop_reason ? "bad" : "good");
  say("arm", `${state.arm} in ${state.namespace}`);
  const score = +status?.episodes ? `${status.successes} of ${status.episodes} simulated episodes succeeded` : "";
  say("why", status?.stop_reason ? `${status.stop_reason}: ${status.message}` : score);
  say("gate", !gate ? "no calls" : gate.pruned === "true" ? "pruned" : "full vision");
  say("reason", gate ? `${gate.reason}, ${gate.tokens} tokens` : "");
  say("active", state.instruction, "large");
  $("reset").hidden = !state.simulated;
  $("keys").hidden = !state.keys.length;
  $("wrist").hidden = !state.views.includes("wrist");
  $("collection").hidden = !collection;
  for (const part of document.querySelectorAll(".policy")) part.hidden = !state.has_policy;
  if (collection) {
    const { phase, length_s, saved, wanted, total, note } = collection;
    say("phase", ["recording", "ended"].includes(phase) ? `${phase} ${length_s} s` : phase, phase === "recording" ? "bad" : "");
    say("count", `${saved}${wanted && ` of ${wanted}`} saved, ${total} in all`);
    say("note", { recording: "Save it when the task is done.", ended: "Save or discard it." }[phase] ?? note, "hint");
  }
  const stages = Object.entries(state.stages_ms), longest = Math.max(...Object.values(state.stages_ms));
  fill("stages", stages.map(([name, ms]) => {
    const bar = element("div", { className: "bar" });
    bar.style.width = `${100 * Math.max(ms, 0) / longest}%`;
    return [name, ms.toFixed(1), bar];
  }));
  fill("nodes", Object.entries(state.nodes).map(([name, node]) =>
    [name, element("span", { textContent: node.text, className: node.ok ? "good" : "bad" })]));
  plot(state.speed_m_s);
}

function plot(speed) {
  if (speeds.push(speed) > SPEED_SAMPLES) speeds.shift();
  const { width, height } = $("speeds"), pen = $("speeds").getContext("2d");
  pen.clearRect(0, 0, width, height);
  pen.lineWidth = 3;
  for (const name of ["commanded", "measured"]) {
    say(name, speed ? speed[name].toFixed(3) : "none");
    pen.strokeStyle = getComputedStyle(document.querySelector(`.${name}`)).color;
    pen.beginPath();
    speeds.forEach((sample, i) =>
      sample && pen.lineTo(i * width / (SPEED_SAMPLES - 1), (height - 4) * (1 - Math.min(sample[name] / TOP_M_S, 1)) + 2));
    pen.stroke();
  }
}

async function draw(view) {
  if ($(view).hidden) return;
  const response = await ask(`/frame/${view}`);
  if (response.status !== 200) throw new Error("no frame");
  const picture = await createImageBitmap(await response.blob());
  $(view).getContext("2d").drawImage(picture, 0, 0);
  picture.close();
  $(view).className = "";
}

for (const button of document.querySelectorAll("[data-call]")) {
  // Stop acts on the way down. No button keeps the focus, or Space and Enter would press it again.
  for (const kind of button.id === "stop" ? ["pointerdown", "click"] : ["click"]) {
    button.addEventListener(kind, () => { button.blur(); post(`/call/${button.dataset.call}`); });
  }
}
addEventListener("keydown", event => event.key === "Escape" && !event.repeat && post("/call/stop"), true);
$("task").addEventListener("submit", async event => {
  event.preventDefault();
  if (!await post("/instruction", $("instruction").value)) return;
  document.activeElement.blur();
  $("instruction").value = "";
});

repeat(STATE_MS, async () => show(await (await ask("/state")).json()), () => {
  say("state", "disconnected", "bad");
  say("why", "The graph has ended, or cannot be reached. Nothing here is current.");
});
for (const view of ["scene", "wrist"]) repeat(FRAME_MS, () => draw(view), () => { $(view).className = "stale"; });
