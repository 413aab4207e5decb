// The page follows the system's light or dark setting until this button overrides it.
import { el } from "./dom.js";

export function themeButton() {
  const root = document.documentElement;
  const onclick = () => {
    const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme ?? systemTheme) === "dark" ? "light" : "dark";
  };
  return el("button.quiet", { type: "button", onclick }, "Light / dark");
}
