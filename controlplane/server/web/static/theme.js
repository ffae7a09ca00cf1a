// Light or dark: the system's choice, until the user takes the other.

import { stored } from "./storage.js";

export function offerThemes(button) {
  const chosen = stored(() => localStorage, "rouse.theme");
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const system = () => (prefersDark.matches ? "dark" : "light");
  const other = () => ((chosen.value || system()) === "dark" ? "light" : "dark");
  const apply = () => {
    document.documentElement.dataset.theme = chosen.value;
    button.textContent = other() === "dark" ? "Dark" : "Light";
    button.setAttribute("aria-label", `Use the ${other()} theme`);
  };
  button.addEventListener("click", () => {
    chosen.set(other() === system() ? "" : other());
    apply();
  });
  prefersDark.addEventListener("change", apply);
  apply();
}
