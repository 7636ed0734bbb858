
// The keyboard and a gamepad. What is held is sent again and again, and the arm stops when that ends.
const CONTROLS_MS = 20, RECONNECT_MS = 1000;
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

addEventListener("keydown", event => {
  // A shortcut can take the focus, or swallow the release.
  if (event.ctrlKey || event.metaKey || event.altKey || event.key === "Escape") return letGo();
  if (!latest?.keys.includes(event.code) || event.target.closest?.("input, button")) return;
  event.preventDefault();
  if (event.repeat) return;
  down.add(event.code);
  sendKeys();
});
addEventListener("keyup", event => down.delete(event.code) && sendKeys());
for (const kind of ["blur", "focusin", "contextmenu", "pagehide", "visibilitychange"]) addEventListener(kind, letGo);

setInterval(() => {
  if (!latest?.keys.length) return;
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
