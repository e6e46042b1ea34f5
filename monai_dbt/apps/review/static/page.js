// What every part of the page needs: elements, messages, and requests to the server.
export const find = (selector) => document.querySelector(selector);

// Children that are text stay text.
export function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function showNotes(list, notes) {
  list.replaceChildren(...notes.map((note) => element("li", {}, note)));
}

// Shows a problem, or with no text takes it away.
export function tell(text = "") {
  Object.assign(find("#message"), { textContent: text, hidden: !text });
}

export async function request(name, query = {}, options = {}) {
  const response = await fetch(`api/${name}?${new URLSearchParams(query)}`, options).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The review has stopped. Start it again and open the address that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const read = async (name, query, options) => (await request(name, query, options)).json();

export const addressOf = (name) => `#${new URLSearchParams({ case: name })}`;

// Opens a dialog, and gives the value of the button that closed it.
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.onclick = (event) => event.target.closest("button") && dialog.close(event.target.closest("button").value);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}
