// Ask the reader. A held Enter repeats, and must neither act again nor answer the question that it brings up.
let held; // while Enter is down, the promise that it comes up

addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  if (event.repeat) event.preventDefault();
  held ??= new Promise((done) => {
    const listening = new AbortController();
    const release = () => { listening.abort(); done(held = null); };
    // Under macOS, no key comes up while Command is down.
    addEventListener("keyup", ({ key }) => ["Enter", "Meta"].includes(key) && release(), { signal: listening.signal });
    for (const type of ["blur", "pointerdown"]) addEventListener(type, release, { signal: listening.signal });
  });
}, true);

export async function agrees(question) {
  await held;
  return confirm(question);
}
