// A folded part waits as text in <noscript>, so that a page with thousands of steps opens quickly.
function unfold(details) {
  const waiting = details.querySelector(":scope > noscript");
  if (waiting && details.open) waiting.outerHTML = waiting.textContent;
  if (details.open && details.matches(".group .row")) highlight(details);
}
document.addEventListener("toggle", (event) => unfold(event.target), true);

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
let words = "";
function textOf(row) {
  const markup = row.querySelector("noscript")?.textContent ?? row.lastElementChild.innerHTML;
  const text = markup.replace(/<\/(p|pre)>/g, " ").replace(/<[^>]*>/g, "");
  const body = text.replace(/&(lt|gt|quot|amp);/g, (_, name) => ENTITIES[name]);
  return `${body} ${row.firstElementChild.textContent}`;
}

// A row that matches shows the text around its first match.
function showExcerpt(row, at) {
  const [excerpt, match] = [document.createElement("span"), document.createElement("mark")];
  const end = at + words.length;
  match.textContent = row.text.slice(at, end);
  excerpt.className = "excerpt";
  excerpt.append(row.text.slice(Math.max(0, at - 20), at), match, row.text.slice(end, end + 120));
  row.firstElementChild.append(excerpt);
}

// In an unfolded row, every match is marked. Coloured code splits a match over several text nodes.
function highlight(row) {
  if (!words || row.querySelector(":scope > div mark")) return;
  const walker = document.createTreeWalker(row.lastElementChild, NodeFilter.SHOW_TEXT);
  const nodes = [];
  let text = "";
  while (walker.nextNode()) {
    nodes.push([walker.currentNode, text.length]);
    text += walker.currentNode.data;
  }
  text = text.toLowerCase();
  const starts = [];
  for (let at = text.indexOf(words); at >= 0; at = text.indexOf(words, at + words.length)) starts.push(at);
  for (const start of starts.slice(0, 200).reverse()) {
    for (const [node, offset] of nodes) {
      const [from, to] = [Math.max(0, start - offset), Math.min(node.length, start + words.length - offset)];
      if (from >= to) continue;
      const range = new Range();
      range.setStart(node, from);
      range.setEnd(node, to);
      range.surroundContents(document.createElement("mark"));
    }
  }
  const first = row.querySelector(":scope > div pre mark");
  const box = first?.closest("pre");
  if (box) box.scrollTop += first.getBoundingClientRect().top - box.getBoundingClientRect().top - 40;
}

const ENTITIES = { lt: "<", gt: ">", quot: '"', amp: "&" };
function filter(wanted) {
  words = wanted;
  document.querySelectorAll(".excerpt").forEach((excerpt) => excerpt.remove());
  document.querySelectorAll("mark").forEach((mark) => mark.replaceWith(mark.textContent));
  let found = 0;
  for (const group of document.querySelectorAll(".group")) {
    const rows = [...group.querySelectorAll(".row")];
    for (const row of rows) {
      const at = words ? (row.searched ??= (row.text = textOf(row)).toLowerCase()).indexOf(words) : 0;
      row.hidden = at < 0;
      if (words && at >= 0 && found < 200) showExcerpt(row, at);
      if (row.open) highlight(row);
    }
    const matches = rows.filter((row) => !row.hidden).length;
    group.hidden = matches === 0;
    if (words) group.open = found < 200;
    found += matches;
  }
  document.querySelector("output").textContent = words && `${found} found`;
}
search.hidden = false;
search.addEventListener("input", () => filter(search.value.trim().toLowerCase()));
document.querySelectorAll("details[open]").forEach(unfold);
reveal(location.hash);
