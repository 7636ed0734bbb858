// The live part of the console: the graph's state, its pictures and its buttons.
const STATE_MS = 100, FRAME_MS = 66, SPECTATOR_MS = 125, ANSWER_MS = 8000, SPEED_SAMPLES = 100, TOP_M_S = 0.2, OFFERED_TASKS = 8;
const RESTING_STATES = ["teleop", "home", "settled", "timeout"];
const speeds = [];
let latest = null, refusedAt = null, offered = "";

// A refusal is about the state that it met, so it goes when that changes.
function situation() {
  return [latest?.status?.state, latest?.status?.stop_reason, latest?.collection?.phase, latest?.nodes.inference?.text].join();
}

async function post(path, body) {
  try {
    await ask(path, { method: "POST", body });
    say("answer", "");
    return true;
  } catch (error) {
    say("answer", error instanceof Refusal ? error.message : "The console did not answer. If the arm moves, cut its power.");
    refusedAt = { situation: situation(), ms: performance.now() };
    return false;
  }
}

function show(state) {
  latest = state;
  document.body.classList.remove("disconnected");
  if (refusedAt && (refusedAt.situation !== situation() || performance.now() - refusedAt.ms > ANSWER_MS)) {
    refusedAt = null;
    say("answer", "");
  }
  showStatus(state);
  showParts(state);
  showTask(state);
  if (state.collection) showCollection(state.collection);
  say("gate", state.gate?.mode ?? "no calls");
  say("reason", state.gate?.text ?? "");
  say("legend", state.legend);
  const longest = Math.max(...Object.values(state.stages_ms));
  fill("stages", Object.entries(state.stages_ms).map(([name, ms]) => {
    const bar = element("div", { className: "bar" });
    bar.style.width = `${100 * Math.max(ms, 0) / longest}%`;
    return [name, ms.toFixed(1), bar];
  }));
  fill("nodes", Object.entries(state.nodes).map(([name, node]) =>
    [name, element("span", { textContent: node.text, className: node.ok ? "good" : "bad" })]));
  plot(state.speed_m_s);
}

function showStatus(state) {
  const { status } = state;
  let tone = RESTING_STATES.includes(status?.state) ? "resting" : "good";
  if (!status || status.stop_reason) tone = "bad";
  say("state", status ? status.state : "no driver", tone);
  say("arm", `${state.arm} in ${state.namespace}`);
  const scores = [];
  if (+status?.episodes) scores.push(`${status.successes} of ${status.episodes} simulated episodes succeeded`);
  if (+status?.steered) scores.push(`${status.steered} steered, and not counted`);
  say("why", status?.stop_reason ? `${status.stop_reason}: ${status.message}` : scores.join("; "));
  say("next", state.next_step);
  say("notices", state.notices.join("\n"));
}

function showParts(state) {
  $("reset").hidden = !state.simulated;
  $("spectator-view").hidden = !state.has_spectator;
  $("wrist-view").hidden = !state.views.includes("wrist");
  $("keys").hidden = !state.keys.length;
  $("puck").hidden = state.device !== "spacemouse";
  $("aiming").hidden = !state.has_reference;
  say("scene-verdict", { matches: "The scene matches it.", changed: "The scene has changed." }[state.scene] ?? "", "hint");
  for (const part of document.querySelectorAll(".policy")) part.hidden = !state.has_policy;
  for (const part of document.querySelectorAll(".recording")) part.hidden = !state.has_dataset;
}

function showTask(state) {
  say("active", state.instruction, "large");
  const text = JSON.stringify(state.tasks);
  if (text === offered) return;
  offered = text;
  say("offered-title", state.has_policy ? "Trained on:" : "In this data set:", "hint");
  $("offered").hidden = !state.tasks.length;
  $("task-list").replaceChildren(...state.tasks.map(value => element("option", { value })));
  $("offered").replaceChildren($("offered-title"), ...state.tasks.slice(0, OFFERED_TASKS).map(task =>
    element("button", { textContent: task, onclick: () => post("/instruction", task) })));
}

function showCollection({ phase, length_s, saved, successes, failures, wanted, total, note, tasks, next_step }) {
  say("phase", ["recording", "ended"].includes(phase) ? `${phase} ${length_s} s` : phase, phase === "recording" ? "bad" : "");
  say("count", `${saved} saved, ${total} in all`);
  say("progress", `This run: ${successes}${wanted && ` of ${wanted}`} succeeded, ${failures} failed.`, "hint");
  say("note", phase === "idle" || phase === "armed" ? note.replace(next_step, "").trim() : "", "hint");
  say("recording-next", next_step);
  fillCounts("counts", JSON.parse(tasks));
}

function showDisconnected(error) {
  latest = null;
  document.body.classList.add("disconnected");
  const isRefused = error instanceof Refusal;
  say("state", isRefused ? "refused" : "disconnected", "bad");
  say("why", "Nothing here is current.");
  say("next", isRefused ? error.message : "The graph has ended, or cannot be reached. Start it again, and this page comes back by itself.");
  say("notices", "");
}

function plot(speed) {
  if (speeds.push(speed) > SPEED_SAMPLES) speeds.shift();
  const { width, height } = $("speeds"), pen = $("speeds").getContext("2d");
  pen.clearRect(0, 0, width, height);
  pen.lineWidth = 3;
  for (const name of ["commanded", "measured"]) {
    say(name, speed ? speed[name].toFixed(3) : "none");
    pen.strokeStyle = colour(name);
    pen.beginPath();
    speeds.forEach((sample, i) =>
      sample && pen.lineTo(i * width / (SPEED_SAMPLES - 1), (height - 4) * (1 - Math.min(sample[name] / TOP_M_S, 1)) + 2));
    pen.stroke();
  }
}

async function draw(view) {
  if (!$(view).offsetParent) return;  // it is hidden
  const response = await ask(`/frame/${view === "scene" && $("ghost").checked ? "ghost" : view}`);
  if (response.status !== 200) throw new Error("no frame");
  await paint($(view), response);
  $(view).className = "";
}

function openTab(name) {
  for (const tab of ["live", "review"]) {
    $(tab).hidden = tab !== name;
    $(`open-${tab}`).setAttribute("aria-current", tab === name);
  }
}

// A clicked button does not keep the focus, or Space and Enter would press it again.
for (const part of [document.querySelector("header"), $("tabs"), $("live")]) {
  part.addEventListener("mousedown", event => event.target.closest("button") && event.preventDefault());
  part.addEventListener("click", event => event.detail && event.target.closest("button, label") && setTimeout(() => {
    if (!event.target.closest("form")) document.activeElement.blur();
  }));
}
for (const button of document.querySelectorAll("[data-call]")) {
  const call = () => post(`/call/${button.dataset.call}`);
  if (button.id === "stop") button.addEventListener("pointerdown", call);  // it acts on the way down
  button.addEventListener("click", event => (event.detail < 2 || button.id === "stop") && call());
}
addEventListener("keydown", event => event.key === "Escape" && !event.repeat && post("/call/stop"), true);
$("task").addEventListener("submit", async event => {
  event.preventDefault();
  if (!await post("/instruction", $("instruction").value)) return;
  document.activeElement.blur();
  $("instruction").value = "";
});
for (const tab of ["live", "review"]) $(`open-${tab}`).addEventListener("click", () => openTab(tab));

repeat(STATE_MS, async () => show(await (await ask("/state")).json()), showDisconnected);
for (const [view, periodMs] of [["scene", FRAME_MS], ["wrist", FRAME_MS], ["spectator", SPECTATOR_MS]]) {
  repeat(periodMs, () => draw(view), () => { $(view).className = "stale"; });
}
