// Keeps the page as the server renders it now. Nodes are changed in place, so focus, selection and unfolded parts stay.

/** What the server has unfolded. A part is unfolded when the server begins to, and after that it is the reader's to fold. */
const unfolded = new WeakSet(Array.from(document.querySelectorAll("details[open]")));

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (old instanceof Element && fresh instanceof Element && old.tagName === fresh.tagName) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    if (!fresh.hasAttribute("open")) unfolded.delete(old);
    else if (!unfolded.has(old)) {
      unfolded.add(old);
      old.setAttribute("open", "");
    }
    const [olds, news] = [Array.from(old.childNodes), Array.from(fresh.childNodes)];
    news.forEach((child, i) => (i < olds.length ? morph(olds[i], child) : old.append(child)));
    olds.slice(news.length).forEach((child) => child.remove());
  } else if (!old.isEqualNode(fresh)) {
    old.parentNode?.replaceChild(fresh, old);
  }
}

/** @param {string} state */
function showConnection(state) {
  const label = document.getElementById("connection");
  if (label && label.textContent !== state) label.textContent = label.className = state;
}

/** @type {EventSource | undefined} */
let stream;

// A browser keeps only six connections to a server, so a hidden tab gives its own up.
function follow() {
  stream?.close();
  if (document.hidden || !document.querySelector("main[data-live]")) return;
  const own = (stream = new EventSource(location.origin + location.pathname + location.search));
  own.onmessage = (event) => {
    const fresh = new DOMParser().parseFromString(JSON.parse(event.data), "text/html");
    const [old, main] = [document, fresh].map((page) => page.querySelector("main"));
    if (old && main) morph(old, main);
    document.title = fresh.title;
    showConnection("live");
    if (main && !main.hasAttribute("data-live")) location.reload();
  };
  own.onerror = () => {
    showConnection("disconnected");
    if (own.readyState === EventSource.CLOSED) setTimeout(follow, 5000);
  };
}

document.addEventListener("visibilitychange", follow);
follow();

const search = document.getElementById("search");
if (search instanceof HTMLInputElement) {
  search.value = new URLSearchParams(location.search).get("q") ?? "";
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    search.select();
  });
}

document.addEventListener("click", async ({ target }) => {
  const command = target instanceof Element && target.matches(".copy") && target.previousElementSibling;
  if (!command) return;
  getSelection()?.selectAllChildren(command);
  // Only a secure page has a clipboard. Elsewhere the command is left selected.
  await navigator.clipboard.writeText(command.textContent ?? "");
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});
