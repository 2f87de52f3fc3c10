"use strict";
const [stage, number, slice, width, level, outline] =
  ["stage", "number", "slice", "window", "level", "outline"].map((id) => document.getElementById(id));
const slices = [...document.querySelectorAll(".slice")];

function draw() {
  slices.forEach((each, index) => each.classList.toggle("shown", index === slice.valueAsNumber));
  number.textContent = slice.valueAsNumber + 1;
  for (const each of stage.querySelectorAll(".number")) each.hidden = each.dataset.slice !== slice.value;
  stage.classList.toggle("bare", !outline.checked);
  for (const channel of document.querySelector("feComponentTransfer").children) {
    channel.setAttribute("slope", 1 / width.valueAsNumber);
    channel.setAttribute("intercept", 0.5 - level.valueAsNumber / width.valueAsNumber);
  }
}

function move(input, by) {
  input.valueAsNumber += by;
  draw();
}

document.addEventListener("input", draw);
document.addEventListener("pointerup", ({ target }) => target.type === "range" && target.blur()); // or it would keep the arrow keys

for (const row of document.querySelectorAll(".lesion")) {
  const show = () => move(slice, row.dataset.slice - slice.valueAsNumber);
  for (const event of ["click", "focus"]) row.addEventListener(event, show);
}

let wheeled = 0; // a touchpad sends many small steps
stage.addEventListener("wheel", (event) => {
  if (slices.length < 2 || event.ctrlKey) return;
  event.preventDefault();
  wheeled += event.deltaMode ? 40 * event.deltaY : event.deltaY;
  if (Math.abs(wheeled) >= 30) {
    move(slice, Math.sign(wheeled));
    wheeled = 0;
  }
}, { passive: false });

stage.addEventListener("pointermove", (event) => {
  if (event.buttons !== 1) return;
  width.valueAsNumber += event.movementX / 500;
  move(level, event.movementY / 500);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const step = { ArrowUp: -1, ArrowLeft: -1, PageUp: -5, ArrowDown: 1, ArrowRight: 1, PageDown: 5 }[event.key];
  if (step && ![width, level].includes(event.target)) {
    event.preventDefault();
    move(slice, step);
  }
  if (event.key.toLowerCase() === "o") outline.checked = !outline.checked;
  if (event.key.toLowerCase() === "r") for (const input of [width, level]) input.value = input.defaultValue;
  draw();
});
draw();
