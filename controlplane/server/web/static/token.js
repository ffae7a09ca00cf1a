// The caller's token, and the form that asks for it. It is never put in a URL, a cookie or lasting storage.

import { stored } from "./storage.js";

const kept = stored(() => sessionStorage, "rouse.token");
const [form, field, refusal, signOut] = ["sign-in", "token", "refusal", "sign-out"].map((id) =>
  document.getElementById(id),
);

export const token = () => kept.value;

export function askForToken(cause) {
  refusal.textContent = token() ? `The token was refused: ${cause}` : "";
  keep("");
  form.hidden = false;
  field.focus();
}

export function stopAsking() {
  form.hidden = true;
}

export function onTokenChange(changed) {
  signOut.hidden = !token();
  signOut.addEventListener("click", () => {
    keep("");
    changed();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const pasted = field.value.trim().replace(/^Bearer\s+/i, "");
    if (!/^[!-~]+$/.test(pasted)) {
      refusal.textContent = "That is not a token: a token is one word of plain ASCII.";
      return;
    }
    field.value = "";
    keep(pasted);
    stopAsking();
    changed();
  });
}

function keep(value) {
  kept.set(value);
  signOut.hidden = !value;
}
