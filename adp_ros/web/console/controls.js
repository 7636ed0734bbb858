// The keyboard and a gamepad. What is held is sent again and again, and the arm stops when that ends.
const CONTROLS_MS = 20, RECONNECT_MS = 1000;
const TYPED_IN = "input:not([type=checkbox])", PRESSED_BY_KEYS = "button, [type=checkbox]";
const down = new Set();
let socket = null, triedAt = -RECONNECT_MS, openedAt_s = 0, padInUse = false;

function send(controls) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ at_s: Date.now() / 1000 - openedAt_s, ...controls }));
}

function sendKeys() {
  send({ keys: [...down] });
}

function letGo() {
  if (!down.size) return;
  down.clear();
  sendKeys();
}

// Why the keys do not reach the arm, if they do not.
function keysProblem() {
  if (socket?.readyState !== WebSocket.OPEN) return "The keys are off until the link to the console is back.";
  if (!document.hasFocus()) return "The keys are off. Click on this page.";
  if (document.activeElement.matches(TYPED_IN)) return "The keys are off while you type. Click beside the box.";
  if (document.activeElement.matches(PRESSED_BY_KEYS)) return "Space and Enter now press the marked button. Any steering key ends that.";
  return "";
}

addEventListener("keydown", event => {
  // A shortcut can take the focus, or swallow the release.
  if (event.ctrlKey || event.metaKey || event.altKey || event.key === "Escape") return letGo();
  if (!latest?.keys.includes(event.code) || $("live").hidden || document.activeElement.matches(TYPED_IN)) return;
  if (document.activeElement.matches(PRESSED_BY_KEYS) && [" ", "Enter", "Shift"].includes(event.key)) return;
  event.preventDefault();
  document.activeElement.blur();
  if (event.repeat) return;
  down.add(event.code);
  sendKeys();
});
addEventListener("keyup", event => down.delete(event.code) && sendKeys());
for (const kind of ["blur", "focusin", "contextmenu", "pagehide", "visibilitychange"]) addEventListener(kind, letGo);

setInterval(() => {
  if (!latest?.keys.length || $("live").hidden) return letGo();
  say("keys-problem", keysProblem(), "closed");
  if ((!socket || socket.readyState === WebSocket.CLOSED) && performance.now() - triedAt > RECONNECT_MS) {
    triedAt = performance.now();
    letGo();
    socket = new WebSocket(`${location.origin.replace("http", "ws")}/controls${location.search}`);
    openedAt_s = Date.now() / 1000;  // the wall clock, since the other one stands still while a tablet sleeps
    socket.onopen = sendKeys;
  }
  if (down.size) sendKeys();
  const pad = document.hasFocus() && navigator.getGamepads?.().find(pad => pad?.mapping === "standard");
  const buttons = pad ? pad.buttons.slice(0, 6).map(button => button.pressed) : Array(6).fill(false);
  if (padInUse || buttons.includes(true)) send({ axes: pad ? pad.axes.slice(0, 4) : [0, 0, 0, 0], buttons });
  padInUse = buttons.includes(true);
}, CONTROLS_MS);
