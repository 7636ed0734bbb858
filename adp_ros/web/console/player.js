// Plays one episode, with its speed and gripper plotted. Times are those of the whole recording, whatever its trim.
const READ_MS = 30000, PLAYER_MS = 30, PLOT_MARGIN_PX = 10;
let played = null;  // the episode's curves and edits, with its identity
let playStart = null;  // while it plays: when it began, and at which step
let drawnFrame = "";

function playedStep() {
  return $("playhead").valueAsNumber;
}

// The first step that is used, and the one after the last.
function usedSteps() {
  const { edits, step_s, speeds } = played;
  return [Math.round((edits.start_s ?? 0) / step_s), Math.min(Math.round((edits.end_s ?? Infinity) / step_s), speeds.length)];
}

function showEpisode(episode) {
  const isAnother = episode?.identity !== played?.identity;
  played = episode;
  $("player-parts").hidden = !episode;
  if (isAnother) setPlaying(false);
  if (!episode) return;
  const { edits } = episode;
  $("playhead").max = episode.speeds.length - 1;
  $("new-instruction").value = edits.instruction ?? episode.instruction;
  $("new-outcome").value = edits.outcome ?? episode.outcome;
  if (!$("new-outcome").value) $("new-outcome").value = "";
  $("trim-undo").hidden = edits.start_s === null && edits.end_s === null;
  const isRelabelled = edits.instruction !== null || edits.outcome !== null;
  say("recorded-as", isRelabelled ? `It was recorded as: ${episode.instruction || "(no instruction)"}, ${episode.outcome}.` : "", "hint");
  seek(isAnother ? usedSteps()[0] : playedStep());
}

function setPlaying(isPlaying) {
  playStart = isPlaying ? { ms: performance.now(), step: playedStep() } : null;
  say("play", isPlaying ? "Pause" : "Play");
}

function seek(step) {
  $("playhead").value = step;
  const { speeds, grippers, step_s, has_units } = played, now = playedStep();
  say("time", `${(now * step_s).toFixed(1)} of ${(speeds.length * step_s).toFixed(1)} s`);
  say("speed-now", speeds[now].toFixed(3) + (has_units ? " m/s" : ""));
  const gripperWord = grippers[now] > 0.5 ? "open" : "closed";
  say("gripper-now", has_units ? gripperWord : String(grippers[now]));
  drawCurves();
}

function drawCurves() {
  const { width, height } = $("curves"), pen = $("curves").getContext("2d");
  const count = played.speeds.length, stepPx = width / count, [first, end] = usedSteps();
  pen.clearRect(0, 0, width, height);
  pen.fillStyle = "#7a2420";
  played.whole.forEach((isWhole, step) => isWhole || pen.fillRect(step * stepPx, 0, Math.max(stepPx, 2), height));
  pen.lineWidth = 3;
  for (const [values, className] of [[played.grippers, "closed"], [played.speeds, "commanded"]]) {
    const low = values.reduce((a, b) => Math.min(a, b), 0), high = values.reduce((a, b) => Math.max(a, b), 0.001);
    const pxPerUnit = (height - 2 * PLOT_MARGIN_PX) / (high - low);
    pen.strokeStyle = colour(className);
    pen.beginPath();
    values.forEach((value, step) => pen.lineTo((step + 0.5) * stepPx, height - PLOT_MARGIN_PX - (value - low) * pxPerUnit));
    pen.stroke();
  }
  pen.fillStyle = "#50565fcc";
  pen.fillRect(0, 0, first * stepPx, height);
  pen.fillRect(end * stepPx, 0, width, height);
  pen.fillStyle = "white";
  pen.fillRect((playedStep() + 0.5) * stepPx - 1, 0, 3, height);
}

// The clock decides the step, so a slow link skips frames and the speed stays true.
async function advance() {
  if (!played || $("review").hidden) return;
  if (playStart) {
    const lastStep = usedSteps()[1] - 1;
    const step = playStart.step + Math.floor((performance.now() - playStart.ms) / 1000 / played.step_s);
    seek(Math.min(step, lastStep));
    if (step >= lastStep) setPlaying(false);
  }
  const frame = `/episodes/${played.identity}/${playedStep()}`;
  if (frame === drawnFrame) return;
  drawnFrame = frame;
  await paint($("film"), await ask(frame, { patienceMs: READ_MS }));
  $("film").className = "";
}

function moveTo(step) {
  setPlaying(false);
  seek(step);
}

$("play").addEventListener("click", () => {
  const [first, end] = usedSteps();
  if (!playStart && playedStep() >= end - 1) seek(first);
  setPlaying(!playStart);
});
$("playhead").addEventListener("input", () => moveTo(playedStep()));
$("curves").addEventListener("pointerdown", event => moveTo(Math.floor(event.offsetX / $("curves").clientWidth * played.speeds.length)));
repeat(PLAYER_MS, advance, () => { $("film").className = "stale"; });
