// The name that goes with labels and acknowledgements. This browser remembers it.

import { h } from "./dom.js";

const KEY = "linewatch.who";
const dialog = document.querySelector("#who");
const form = dialog.querySelector("form");

form.addEventListener("reset", () => dialog.close());
form.addEventListener("submit", (event) => {
  event.preventDefault();
  localStorage.setItem(KEY, form.elements.who.value.trim());
  for (const each of document.querySelectorAll(".signer")) each.textContent = caption();
  dialog.close("given");
});

/** Resolves to the name, or to null if the person cancels. */
export function askWho() {
  form.elements.who.value = localStorage.getItem(KEY) ?? "";
  dialog.returnValue = "";
  dialog.showModal();
  form.elements.who.select();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue ? localStorage.getItem(KEY) : null), { once: true });
  });
}

export const who = async () => localStorage.getItem(KEY) ?? askWho();

function caption() {
  const name = localStorage.getItem(KEY);
  return name ? `Signed as ${name} · change` : "Give your name";
}

export const signer = () => h("button.link.signer", { type: "button", onclick: askWho }, caption());
