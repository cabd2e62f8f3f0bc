// A folded part waits as text in <noscript>, so that a page with thousands of steps opens quickly.
function unfold(details) {
  const waiting = details.querySelector(":scope > noscript");
  if (waiting && details.open) waiting.outerHTML = waiting.textContent;
}
document.addEventListener("toggle", (event) => unfold(event.target), true);
document.querySelectorAll("details[open]").forEach(unfold);

function reveal(hash) {
  const row = document.getElementById(hash.slice(1));
  if (row?.closest("[hidden]")) filter((search.value = ""));
  for (let part = row; part; part = part.parentElement) if (part.matches("details")) part.open = true;
  row?.scrollIntoView();
}
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link) reveal(link.getAttribute("href"));
});

// The browser's own search cannot see into parts that are still text.
const search = document.querySelector("input");
function textOf(row) {
  const markup = row.querySelector("noscript")?.textContent ?? row.lastElementChild.innerHTML;
  const body = markup.replace(/<[^>]*>/g, "").replace(/&(lt|gt|quot|amp);/g, (_, name) => ENTITIES[name]);
  return `${row.firstElementChild.textContent} ${body}`.toLowerCase();
}
const ENTITIES = { lt: "<", gt: ">", quot: '"', amp: "&" };
function filter(words) {
  let found = 0;
  for (const group of document.querySelectorAll(".group")) {
    const rows = [...group.querySelectorAll(".row")];
    for (const row of rows) row.hidden = words !== "" && !(row.searched ??= textOf(row)).includes(words);
    const matches = rows.filter((row) => !row.hidden).length;
    group.hidden = matches === 0;
    if (words) group.open = found < 200;
    found += matches;
  }
  document.querySelector("output").textContent = words && `${found} found`;
}
search.hidden = false;
search.addEventListener("input", () => filter(search.value.trim().toLowerCase()));
reveal(location.hash);
