// A collapsible tree that renders only expanded nodes, with the keyboard controls of the ARIA tree pattern.

const CHILD_BATCH_SIZE = 200;
const LOW_CONFIDENCE_THRESHOLD = 0.75; // A page whose parent has a lower confidence is tagged.
const MAX_EXPANDED_LEVELS = 30; // Limits the ancestors shown for a page at the end of a long chain.

// `siblingCount` siblings are rendered on each side of the page that the tree is opened at.
// The expanded nodes are saved in the history as `name`.
function renderTree(source, { name, onselect, onenter, siblingCount = CHILD_BATCH_SIZE / 2 }) {
  const tree = h("ul.tree", { role: "tree", "aria-label": "Site tree", onkeydown, onclick });
  const savedState = getSavedState(name);
  registerSavedState(tree, name, () => ({
    top: tree.scrollTop,
    open: Object.fromEntries(
      [...tree.querySelectorAll("[aria-expanded=true]")].map((element) => {
        const renderedItems = [...element.lastChild.children].filter((child) => child.node);
        return [
          element.node.url,
          [
            renderedItems[0]?.node.position ?? 0,
            Math.min(5000, renderedItems.length || CHILD_BATCH_SIZE),
          ],
        ];
      }),
    ),
  }));

  function renderItem(node) {
    const row = h(
      "div.row",
      null,
      h("span.toggle"),
      h("span.label", { dir: "auto", title: getPageLabel(node) }, getPageLabel(node)),
      node.children > 0 &&
        h(
          "span.count",
          { title: `${formatCount(node.size, "page")} in this section` },
          formatNumber(node.size),
        ),
      ["duplicate", "noindex"].includes(node.outcome) && h("span.tag", null, node.outcome),
      node.rendered &&
        h("span.tag", { title: "Its text and links are those after its scripts ran" }, "rendered"),
      node.confidence < LOW_CONFIDENCE_THRESHOLD &&
        h(
          "span.tag.low-confidence",
          { title: "This page may belong under another parent" },
          "parent uncertain",
        ),
      h("span.address", null, formatRelativeUrl(node.url, source.site.url)),
    );
    const state = {
      role: "treeitem",
      tabindex: -1,
      "aria-label": getPageLabel(node),
      "aria-expanded": node.children ? "false" : null,
    };
    return Object.assign(h("li", state, row), { node });
  }

  const loadItems = async (node, from, limit) =>
    (await source.getChildren(node, from, limit)).map(renderItem);

  // Returns a placeholder for the children in `[from, to)`. It loads those next to the rendered ones.
  function renderPlaceholder(node, from, to) {
    if (from >= to) return [];
    const isLeading = from === 0;
    const text = `${formatNumber(to - from)} ${isLeading ? "earlier" : "more"}…`;
    const element = h(
      "li.placeholder",
      { role: "treeitem", tabindex: -1 },
      h("div.row", null, h("span.toggle"), text),
    );
    let isLoading = false;
    element.loadItems = async () => {
      if (isLoading) return;
      isLoading = true;
      const first = isLeading ? Math.max(0, to - CHILD_BATCH_SIZE) : from;
      const items = await loadItems(node, first, Math.min(CHILD_BATCH_SIZE, to - first)).finally(
        () => (isLoading = false),
      );
      element.replaceWith(
        ...renderPlaceholder(node, from, first),
        ...items,
        ...renderPlaceholder(node, first + items.length, to),
      );
      focusItem(isLeading ? items.at(-1) : items[0]);
    };
    return [element];
  }

  async function expandItem(element, from = 0, limit = CHILD_BATCH_SIZE) {
    const { node } = element;
    element.ariaExpanded = "true";
    if (element.querySelector("ul")) return;
    const group = element.appendChild(h("ul", { role: "group" }));
    const items = await loadItems(node, from, limit).catch((error) => {
      group.remove();
      element.ariaExpanded = "false";
      throw error;
    });
    setChildren(
      group,
      renderPlaceholder(node, 0, from),
      items,
      renderPlaceholder(node, from + items.length, node.children),
    );
  }

  async function restoreExpandedItems(element) {
    const range = savedState.open[element.node?.url];
    if (!range) return;
    await expandItem(element, ...range);
    await Promise.all([...element.lastChild.children].map(restoreExpandedItems));
  }

  function toggleItem(element) {
    if (element.ariaExpanded === "false") expandItem(element);
    else if (element.ariaExpanded) element.ariaExpanded = "false";
  }

  function selectItem(element, isUserAction) {
    for (const other of tree.querySelectorAll("[aria-selected]"))
      Object.assign(other, { tabIndex: -1, ariaSelected: null });
    Object.assign(element, { tabIndex: 0, ariaSelected: "true" });
    const path = [];
    for (let ancestor = element; ancestor?.node; ancestor = getParentItem(ancestor))
      path.unshift(ancestor.node);
    if (path.length) onselect?.(path, isUserAction);
  }

  function focusItem(element) {
    if (!element) return;
    selectItem(element, true);
    element.focus({ preventScroll: true });
    element.firstChild.scrollIntoView({ block: "nearest" });
  }

  function getParentItem(element) {
    return element.parentElement.closest("[role=treeitem]");
  }

  function onclick(event) {
    const element = event.target.closest(".row")?.parentElement;
    if (!element) return;
    if (element.loadItems) return element.loadItems();
    if (event.target.matches(".toggle") || element.ariaSelected || element.ariaExpanded === "false")
      toggleItem(element);
    focusItem(element);
  }

  function onkeydown(event) {
    const element = event.target;
    const visibleItems = [...tree.querySelectorAll("li:not([aria-expanded=false] li)")];
    const moveFocus = (delta) => focusItem(visibleItems[visibleItems.indexOf(element) + delta]);
    const action = {
      ArrowDown: () => moveFocus(1),
      ArrowUp: () => moveFocus(-1),
      ArrowRight: () => (element.ariaExpanded === "true" ? moveFocus(1) : toggleItem(element)),
      ArrowLeft: () =>
        element.ariaExpanded === "true" ? toggleItem(element) : focusItem(getParentItem(element)),
      Home: () => focusItem(visibleItems[0]),
      End: () => focusItem(visibleItems.at(-1)),
      " ": () => (element.loadItems ? element.loadItems() : toggleItem(element)),
      Enter: () => (element.loadItems ? element.loadItems() : onenter(element.node)),
    }[event.key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }

  tree.openAt = async (url) => {
    const path = (await source.getPath(url)).slice(-MAX_EXPANDED_LEVELS);
    const root = renderItem(path[0]);
    let element = root;
    if (savedState) await restoreExpandedItems(root);
    for (const node of path.slice(1)) {
      const from = node.position > siblingCount + 1 ? node.position - siblingCount : 0;
      await expandItem(element, from, node.position - from + siblingCount + 1);
      element =
        [...element.lastChild.children].find((child) => child.node?.url === node.url) ?? element;
    }
    if (element.node.children && !savedState) await expandItem(element, 0, 2 * siblingCount);
    setChildren(tree, root);
    selectItem(element, false);
  };
  tree.showSelected = () => {
    const element = tree.querySelector("[aria-selected]");
    element.focus({ preventScroll: true });
    const offset = element.getBoundingClientRect().top - tree.getBoundingClientRect().top;
    tree.scrollTop = savedState?.top ?? tree.scrollTop + offset - tree.clientHeight / 2;
  };
  return tree;
}

function listNodeProperties(node, parent) {
  const confidence = [renderMeter(node.confidence), ` ${Math.round(100 * node.confidence)}%`];
  return [
    ["Parent", parent ?? "None: this is the site's home page"],
    ["Evidence", parent && node.evidence],
    ["Confidence", parent && confidence],
    ["Pages below", node.children > 0 && formatNumber(node.size - 1)],
    ["Clicks from home", node.clicks ?? "No link leads here"],
    ["Linked from", formatCount(node.inlinks, "page")],
  ];
}

async function renderTreeTab(source, { page, find: filterText = "" }) {
  const details = h("aside.card.details");
  const matches = h("div.matches", { "aria-live": "polite" });
  const onenter = (node) =>
    store.buildPageUrl ? navigateTo(store.buildPageUrl(node.url)) : location.assign(node.url);
  const tree = renderTree(source, { name: "tree", onselect, onenter });
  const searchInput = renderSearchBox("Find a page by name or address", filterText, searchPages);
  let latestSearchId = 0;

  function onselect(path, isUserAction) {
    const node = path.at(-1);
    if (isUserAction) {
      updateQueryParameters({ page: node.url });
      for (const link of document.querySelectorAll("[data-tab]"))
        link.href = buildTabUrl(source.site, link.dataset.tab, node.url);
    }
    const treemapUrl = buildTabUrl(source.site, "sections", node.url);
    setChildren(
      details,
      h("h2", { dir: "auto" }, getPageLabel(node)),
      h("p.address", null, renderExternalLink(node.url)),
      renderDefinitionList(
        listNodeProperties(
          node,
          path.length > 1
            ? getPageLabel(path.at(-2))
            : node.url === source.site.url
              ? null
              : "Further up",
        ),
      ),
      h(
        "p.actions",
        null,
        store.buildPageUrl && h("a.button", { href: store.buildPageUrl(node.url) }, "Page details"),
        node.children > 0 && h("a.button", { href: treemapUrl }, "Treemap of this section"),
      ),
    );
  }

  async function searchPages(text) {
    const searchId = ++latestSearchId;
    const result = text && (await source.findPages(text, 100));
    if (searchId !== latestSearchId) return;
    if (searchInput.isConnected) updateQueryParameters({ find: text });
    tree.hidden = Boolean(text);
    if (!text) return setChildren(matches);
    if (!result.total)
      return setChildren(
        matches,
        renderEmptyState("No page matches", "Try a shorter part of its name or address."),
      );
    const renderMatch = (path, node = path.at(-1)) =>
      h(
        "a.match",
        { href: buildUrl("/site", { url: source.site.url, page: node.url }) },
        h("span", { dir: "auto" }, getPageLabel(node)),
        h("span.address", null, formatRelativeUrl(node.url, source.site.url)),
        renderBreadcrumbs(path.slice(1, -1).map(getPageLabel)),
      );
    const limitNote =
      result.total > result.paths.length ? `, of which ${result.paths.length} are listed` : "";
    setChildren(
      matches,
      h("p.muted", null, formatCount(result.total, "page") + limitNote),
      result.paths.map((path) => renderMatch(path)),
    );
  }

  await Promise.all([tree.openAt(page ?? source.site.url), searchPages(filterText)]);
  return {
    content: h("div.split", null, h("div.card.browser", null, searchInput, matches, tree), details),
    onMount: () => (page || getSavedState("tree")) && !filterText && tree.showSelected(),
  };
}
