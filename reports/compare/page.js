// Shows the old and the new tree side by side. A subtree is rendered only when it is expanded.

const data = JSON.parse(document.getElementById("comparison").textContent);
const BATCH_SIZE = 200;
const BAD_REDIRECTS = ["wrong", "missing", "temporary"];

const newPages = data.new.map(([url, label, parent]) => ({
  side: "new",
  url,
  label,
  parent,
  counterparts: [],
}));
const oldPages = data.old.map(
  ([url, label, parent, successor, reason, confidence, change, redirect]) => {
    const page = {
      side: "old",
      url,
      label,
      parent,
      reason,
      confidence,
      change,
      redirect,
      counterparts: [],
    };
    if (successor >= 0) {
      page.counterparts.push(newPages[successor]);
      newPages[successor].counterparts.push(page);
    }
    return page;
  },
);
for (const page of newPages) page.change = page.counterparts.length ? "" : "added";

const FILTERS = {
  "All pages": () => true,
  Moved: (page) => page.change === "moved",
  Merged: (page) => page.change === "merged",
  Dropped: (page) => page.change === "dropped",
  Added: (page) => page.change === "added",
  Unsure: (page) => page.confidence < data.unsure,
  "Incorrect redirects": (page) => BAD_REDIRECTS.includes(page.redirect),
};

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Returns a list that renders `pages` in batches. Its `renderThrough(page)` renders up to `page`.
function renderList(pages) {
  const node = createElement("ul");
  const moreButton = createElement(
    "li",
    null,
    createElement(
      "button",
      { onclick: () => renderItems(renderedCount + BATCH_SIZE) },
      "Show more",
    ),
  );
  let renderedCount = 0;
  function renderItems(count) {
    for (const page of pages.slice(renderedCount, count)) node.append(renderItem(page));
    renderedCount = Math.max(renderedCount, count);
    renderedCount < pages.length ? node.append(moreButton) : moreButton.remove();
  }
  node.renderThrough = (page) => renderItems(pages.indexOf(page) + 1);
  renderItems(BATCH_SIZE);
  return node;
}

function renderItem(page) {
  const toggleButton = createElement("button", {
    className: "expander",
    disabled: !page.visibleChildren.length,
    ariaLabel: "Pages below",
  });
  const hasBadRedirect = BAD_REDIRECTS.includes(page.redirect);
  const note = hasBadRedirect ? `redirect ${page.redirect}` : page.change;
  page.row = createElement(
    "div",
    { className: "compare-row" },
    toggleButton,
    createElement("button", { onclick: () => selectPage(page) }, page.label || page.url),
    note &&
      createElement("small", { className: hasBadRedirect ? "bad-redirect" : page.change }, note),
  );
  const node = createElement("li", null, page.row);
  let childList = null;
  page.setOpen = (isOpen) => {
    childList ??= node.appendChild(renderList(page.visibleChildren));
    childList.hidden = !isOpen;
    toggleButton.ariaExpanded = isOpen;
    toggleButton.textContent = isOpen ? "▾" : "▸";
    return childList;
  };
  toggleButton.onclick = () => page.setOpen(!childList || childList.hidden);
  if (page.visibleChildren.length)
    page.isOpen ? page.setOpen(true) : (toggleButton.textContent = "▸");
  return node;
}

function revealPage(page) {
  const pages = page.side === "old" ? oldPages : newPages;
  const path = [page];
  while (path[0].parent >= 0) path.unshift(pages[path[0].parent]);
  let currentList = document.getElementById(page.side).firstChild;
  for (const ancestor of path) {
    currentList.renderThrough(ancestor);
    if (ancestor !== page) currentList = ancestor.setOpen(true);
  }
  page.row.classList.add("selected");
  page.row.scrollIntoView({ block: "nearest" });
}

function selectPage(page) {
  for (const row of document.querySelectorAll(".selected")) row.classList.remove("selected");
  const counterparts = page.counterparts.slice(0, BATCH_SIZE);
  for (const pageToReveal of [page, ...counterparts]) revealPage(pageToReveal);
  const renderLink = ({ url }) => createElement("a", { href: url }, url);
  const lines = (page.side === "old" ? [page] : counterparts).map((old) =>
    createElement(
      "p",
      null,
      renderLink(old),
      old.counterparts[0] && " → ",
      old.counterparts[0] && renderLink(old.counterparts[0]),
      createElement("br"),
      `${old.reason} (confidence ${old.confidence})`,
      old.redirect && `. Redirect: ${old.redirect}`,
    ),
  );
  document
    .getElementById("details")
    .replaceChildren(
      ...(lines.length
        ? lines
        : [
            createElement(
              "p",
              null,
              renderLink(page),
              createElement("br"),
              "It is not the successor of any old page.",
            ),
          ]),
    );
}

// Shows the pages that match the filter `name`, their counterparts, and the ancestors of both.
function applyFilter(name) {
  const matchesFilter = FILTERS[name];
  const isAll = name === "All pages";
  for (const [side, pages] of [
    ["old", oldPages],
    ["new", newPages],
  ]) {
    const roots = [];
    for (const page of pages) Object.assign(page, { visibleChildren: [], isVisible: false });
    for (const page of pages) {
      if (!matchesFilter(page) && !page.counterparts.some(matchesFilter)) continue;
      for (let ancestor = page; ancestor && !ancestor.isVisible; ancestor = pages[ancestor.parent])
        ancestor.isVisible = true;
    }
    const visiblePages = pages.filter((page) => page.isVisible);
    for (const page of visiblePages) {
      (pages[page.parent]?.visibleChildren ?? roots).push(page);
      page.isOpen = page.parent < 0 || (!isAll && visiblePages.length <= BATCH_SIZE);
    }
    document.getElementById(side).replaceChildren(renderList(roots));
  }
  for (const button of document.querySelectorAll(".compare-filters button"))
    button.ariaPressed = button.name === name;
}

for (const [name, matchesFilter] of Object.entries(FILTERS)) {
  const count =
    oldPages.filter(matchesFilter).length +
    (name === "Added" ? newPages.filter(matchesFilter).length : 0);
  const button = createElement(
    "button",
    { name, onclick: () => applyFilter(name) },
    `${name} ${count.toLocaleString("en")}`,
  );
  if (count) document.querySelector(".compare-filters").append(button);
}
applyFilter("All pages");
