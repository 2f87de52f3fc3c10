// Asking the service, and who is signed in to it.
import { element, fill, plainButton } from "./common.js";

export const OFFLINE = "The service does not answer.";
let signingIn;
let title = document.title;
let active = false; // whether a person has used the page since it last polled

for (const type of ["keydown", "pointerdown", "wheel"]) addEventListener(type, () => { active = true; }, { capture: true, passive: true });

// The tab names no patient while the page is behind the sign-in.
export function showTitle(text = title) {
  title = text;
  if (document.title !== (text = signingIn ? "Sign in" : text)) document.title = text;
}

// Throws the service's own words, with its `status` and `code`. Without an answer there is none.
// "POLL" is a GET that nobody asked for, which keeps the session going only if the page is being read.
export async function ask(path, method = "GET", fields) {
  const body = fields && new FormData();
  for (const [name, value] of Object.entries(fields ?? {})) body.append(name, value);
  const options = method === "POLL" ? { headers: active ? {} : { "X-Poll": "1" }, signal: AbortSignal.timeout(15000) } : { method, body };
  active = false;
  const answer = await fetch(path, options).catch(() => { throw new Error(OFFLINE); });
  if (answer.ok) return answer;
  if (answer.status === 401 && !(path === "api/session" && method === "POST") && !answer.headers.has("WWW-Authenticate")) {
    signingIn ??= signIn();
    showTitle();
    await signingIn;
    if (!path.endsWith("/review")) return ask(path, method, fields); // whoever signed in has yet to ask for a signature
    throw new Error("Your session had ended, and nothing was saved. Sign again.");
  }
  const { error, code } = await answer.json().catch(() => ({ error: OFFLINE }));
  throw Object.assign(new Error(error), { status: answer.status, code });
}

export const json = async (...request) => (await ask(...request)).json();

const field = (text, name, type, autocomplete) => element("label", {}, text, element("input", { required: true, name, type, autocomplete }));

// A form over the page, which keeps what it holds. Resolves once `send` has taken its fields, or it was cancelled.
function overThePage({ id, heading, fields, send, optional }) {
  return new Promise((done) => {
    const problem = element("p", { className: "banner", role: "alert" });
    const close = (sent) => { dialog.close(); dialog.remove(); done(sent); };
    const form = element("form", {}, element("h1", {}, heading), ...fields, element("button", { className: "primary" }, heading),
      optional && plainButton("Cancel", () => close(false)), problem);
    const onclose = () => dialog.isConnected && (optional ? close(false) : dialog.showModal());
    const dialog = document.body.appendChild(element("dialog", { id, onclose }, form));
    form.onsubmit = (event) => {
      event.preventDefault();
      send(Object.fromEntries(new FormData(form))).then(() => close(true), ({ message }) => { problem.textContent = message; });
    };
    dialog.showModal();
  });
}

async function signIn() {
  let session;
  await overThePage({
    id: "sign-in",
    heading: "Sign in",
    fields: [field("Name", "name", "text", "username"), field("Password", "password", "password", "current-password")],
    send: async (fields) => { session = await json("api/session", "POST", fields); },
  });
  signingIn = null;
  showTitle();
  dispatchEvent(new CustomEvent("signedin", { detail: session }));
}

async function changePassword({ target }) {
  const changed = await overThePage({
    id: "new-password",
    heading: "Change password",
    optional: true,
    fields: [field("Present password", "password", "password", "current-password"),
      field("New password", "new_password", "password", "new-password"), field("The new one again", "again", "password", "new-password")],
    send: async ({ again, ...fields }) => {
      if (again !== fields.new_password) throw new Error("The two new passwords differ. Type them again.");
      await ask("api/session/password", "POST", fields);
    },
  });
  if (changed) target.textContent = "Password changed";
}

// `mayLeave` is asked before signing out.
export function showReader({ reader, has_session: hasSession }, mayLeave = () => true) {
  async function leave() {
    if (!mayLeave()) return;
    await ask("api/session", "DELETE");
    dispatchEvent(new Event("signedout"));
    sessionStorage.clear();
    location.assign("./");
  }
  fill("reader", [reader, hasSession], () => [reader, hasSession && plainButton("Change password", changePassword),
    hasSession && plainButton("Sign out", () => leave().catch(({ message }) => alert(`You are still signed in. ${message}`)))]);
}
