// The list of a data set's episodes, and the edits to the chosen one.
const LIST_CHECK_MS = 100, BUSY_LIST_MS = 700, QUIET_LIST_MS = 3000;
const rowButtons = new Map();  // by identity, each with the text of the row that it shows
let listing = null, listDueMs = 0, chosen = "";

async function refreshList() {
  if ($("review").hidden || performance.now() < listDueMs) return;
  listDueMs = Infinity;
  try {
    listing = await (await ask("/episodes", { patienceMs: READ_MS })).json();
  } finally {
    if (listDueMs === Infinity) listDueMs = performance.now() + (listing?.unchecked ? BUSY_LIST_MS : QUIET_LIST_MS);
  }
  showList();
}

function showList() {
  const rows = listing.episodes, kept = rows.filter(row => !row.withdrawn);
  const parts = [`${kept.length} ${kept.length === 1 ? "episode" : "episodes"}`, `${kept.filter(row => row.faults.length).length} looking wrong`];
  if (kept.length < rows.length) parts.push(`${rows.length - kept.length} withdrawn`);
  if (listing.unchecked) parts.push(`${listing.unchecked} still being checked`);
  say("folder", listing.folder, "large");
  say("tally", rows.length ? `${parts.join(", ")}.` : "It holds no episode yet. Record some first.", "hint");
  fillCounts("tally-tasks", listing.tasks);
  $("episodes").className = "";

  const buttons = rows.filter(row => row.faults.length || !$("only-wrong").checked).map(rowButton);
  const shown = $("episodes").children;
  if (buttons.length !== shown.length || buttons.some((button, i) => button !== shown[i])) $("episodes").replaceChildren(...buttons);
  showChosen();
}

// A row keeps its button, so that a refresh costs neither a click nor the focus.
function rowButton(row) {
  if (!rowButtons.has(row.identity)) rowButtons.set(row.identity, { button: element("button", { onclick: () => choose(row.identity) }) });
  const known = rowButtons.get(row.identity), text = JSON.stringify(row);
  if (known.text === text) return known.button;
  known.text = text;
  const isRead = "outcome" in row;
  const marks = [row.withdrawn ? "withdrawn" : row.outcome, row.edited && "edited", isRead && `${row.duration_s.toFixed(1)} s`];
  known.button.className = row.withdrawn ? "episode withdrawn" : "episode";
  known.button.replaceChildren(
    element("b", { textContent: row.number }),
    element("span", { textContent: isRead ? row.instruction || "(no instruction)" : "reading" }),
    element("span", { textContent: marks.filter(Boolean).join(", "), className: row.outcome === "success" ? "hint" : "bad" }),
    element("small", { textContent: row.faults.join("; ") }),
  );
  return known.button;
}

function showChosen() {
  const row = listing.episodes.find(row => row.identity === chosen);
  say("playing", row ? `Episode ${row.number}${row.withdrawn ? ", withdrawn" : ""}` : "Choose an episode to play it.", "large");
  $("keeping").hidden = !row;
  $("withdraw").hidden = !row || row.withdrawn;
  $("restore").hidden = !row?.withdrawn;
  if (!row) showEpisode(null);
}

async function choose(identity) {
  rowButtons.get(chosen)?.button.setAttribute("aria-current", false);
  rowButtons.get(identity).button.setAttribute("aria-current", true);
  chosen = identity;
  showEpisode(null);
  showChosen();
  say("edit-answer", "Reading it.", "hint");
  if (!await loadChosen()) return;
  say("edit-answer", "");
  setPlaying(true);
  $("player").scrollIntoView({ block: "nearest" });
}

async function loadChosen() {
  const identity = chosen;
  try {
    const episode = await (await ask(`/episodes/${identity}`, { patienceMs: READ_MS })).json();
    if (identity === chosen) showEpisode({ identity, ...episode });
    return identity === chosen;
  } catch (error) {
    if (identity === chosen) say("edit-answer", explain(error), "bad");
    return false;
  }
}

function explain(error) {
  return error instanceof Refusal ? error.message : "The server does not answer. Check that it still runs.";
}

async function edit(order) {
  try {
    const response = await ask(`/episodes/${chosen}`, { method: "POST", body: JSON.stringify(order), patienceMs: READ_MS });
    say("edit-answer", (await response.json()).message, "good");
    listDueMs = 0;
    if (played) await loadChosen();
  } catch (error) {
    say("edit-answer", explain(error), "bad");
  }
}

function trim(change) {
  setPlaying(false);
  edit({ action: "trim", start_s: played.edits.start_s, end_s: played.edits.end_s, ...change });
}

$("trim-start").addEventListener("click", () => trim({ start_s: playedStep() * played.step_s }));
$("trim-end").addEventListener("click", () => trim({ end_s: (playedStep() + 1) * played.step_s }));
$("trim-undo").addEventListener("click", () => trim({ start_s: null, end_s: null }));
// The second click of a double one would land on the other button, and undo the first.
for (const action of ["withdraw", "restore"]) $(action).addEventListener("click", event => event.detail > 1 || edit({ action }));
$("relabel").addEventListener("submit", event => {
  event.preventDefault();
  edit({ action: "relabel", instruction: $("new-instruction").value || null, outcome: $("new-outcome").value || null });
});
$("only-wrong").addEventListener("change", () => listing && showList());
repeat(LIST_CHECK_MS, refreshList, error => {
  say("tally", explain(error), "bad");
  $("episodes").className = "stale";
});
