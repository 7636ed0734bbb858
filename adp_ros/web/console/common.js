"use strict";
// Everything from the server goes into the page as textContent, never as markup.
const PATIENCE_MS = 3000;
const $ = id => document.getElementById(id);

// The server answered, and said no.
class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function ask(path, { patienceMs = PATIENCE_MS, ...options } = {}) {
  const response = await fetch(path + location.search, { signal: AbortSignal.timeout(patienceMs), ...options });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({ error: "The server failed. Its log says why." }));
  throw new Refusal(answer.error, response.status);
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
  if ($(id).textContent !== text) $(id).textContent = text;
  $(id).className = tone;
}

function fill(id, rows) {
  $(id).replaceChildren();
  for (const cells of rows) {
    const row = $(id).insertRow();
    for (const cell of cells) row.insertCell().append(cell);
  }
}

function fillCounts(id, tasks) {
  const rows = Object.entries(tasks).map(([task, counts]) => [task || "(no instruction)", counts.successes, counts.failures]);
  fill(id, rows.length ? [["Task", "successes", "failures"], ...rows] : []);
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function colour(className) {
  return getComputedStyle(document.querySelector(`.${className}`)).color;
}

async function paint(canvas, response) {
  const picture = await createImageBitmap(await response.blob());
  if (canvas.width !== picture.width || canvas.height !== picture.height) {
    canvas.width = picture.width;
    canvas.height = picture.height;
  }
  canvas.getContext("2d").drawImage(picture, 0, 0);
  picture.close();
}
