// DOM helpers, formatters and the router. The page that includes these scripts defines `store`.
"use strict";

// Creates an element from a "tag.class" `name`. Strings become text nodes and are never parsed as HTML.
function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style")
      for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value != null) element.setAttribute(key, value);
  }
  return setChildren(element, children);
}

function setChildren(element, ...children) {
  element.replaceChildren(
    ...children.flat(Infinity).filter((child) => child != null && child !== false),
  );
  return element;
}

const formatNumber = (value) => Math.round(value).toLocaleString("en");
const formatCount = (value, noun) => `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
const foldText = (text) =>
  text
    .normalize("NFD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase()
    .trim();
const formatClusterName = (cluster) => (cluster === "_ip" ? "IP addresses" : "." + cluster);
const getPageLabel = (page) => page.label || page.title || formatUrl(page.url);

function formatUrl(url) {
  const withoutScheme = url.replace(/^https?:\/\//, "");
  try {
    // Control and bidirectional characters stay escaped, to prevent URL spoofing.
    return withoutScheme.includes("%")
      ? decodeURI(withoutScheme).replace(/\p{C}/gu, encodeURIComponent)
      : withoutScheme;
  } catch {
    return withoutScheme;
  }
}

// Formats `url` for display, without its origin if that equals the origin of `baseUrl`.
function formatRelativeUrl(url, baseUrl) {
  const origin = baseUrl.slice(0, baseUrl.indexOf("/", 8) + 1);
  return formatUrl(url.startsWith(origin) ? url.slice(origin.length - 1) : url);
}

function renderExternalLink(url, text = formatUrl(url)) {
  return h("a", { href: /^https?:\/\//.test(url) ? url : null, rel: "noreferrer" }, text);
}

const renderEmptyState = (title, ...advice) =>
  h("div.empty", null, h("h2", null, title), h("p", null, advice));
const renderTile = (label, value) =>
  h("div.tile", null, h("strong", null, value), h("span", null, label));
const renderMeter = (fraction) =>
  h("span.meter", null, h("span", { style: { width: `${100 * fraction}%` } }));

function renderBreadcrumbs(parts) {
  const visibleParts = parts.length > 9 ? [...parts.slice(0, 3), "…", ...parts.slice(-4)] : parts;
  return h(
    "ol.crumbs",
    null,
    visibleParts.map((part) => h("li", null, part)),
  );
}

function renderDefinitionList(pairs) {
  const nonEmptyPairs = pairs.filter(
    ([, value]) => value != null && value !== "" && value !== false,
  );
  return h(
    "dl.properties",
    null,
    nonEmptyPairs.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
}

function renderChip(label, count, href, isCurrent) {
  return h(
    "a.chip",
    { href, "aria-current": isCurrent ? "true" : null },
    label,
    h("span", null, formatNumber(count)),
  );
}

// A heading that ends in "#" marks a numeric column.
function renderTable(headings, rows) {
  const renderCell = (tag, content, index) =>
    h(
      headings[index].endsWith("#") ? `${tag}.number` : tag,
      { "data-name": headings[index].replace("#", "") },
      content,
    );
  const head = h(
    "tr",
    null,
    headings.map((heading, index) => renderCell("th", heading.replace("#", ""), index)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      null,
      row.map((content, index) => renderCell("td", content, index)),
    ),
  );
  return h("div.scroll", null, h("table", null, h("thead", null, head), h("tbody", null, body)));
}

function renderBarChart(counts, format = formatNumber) {
  const maxCount = Math.max(1, ...counts.map(([, count]) => count));
  const renderRow = ([name, count]) => [
    h("span", null, name),
    renderMeter(count / maxCount),
    h("span.number", null, format(count)),
  ];
  return h("div.bars", null, counts.map(renderRow));
}

// Renders the items from `loadItems(offset, limit)`, 100 at a time. The count is saved in the history as `name`.
async function renderPaginatedList(name, loadItems, renderItems) {
  const items = [];
  const container = registerSavedState(h("div"), name, () => items.length);
  async function loadMore(count) {
    const loadedItems = await loadItems(items.length, count + 1);
    items.push(...loadedItems.slice(0, count));
    setChildren(
      container,
      renderItems(items, loadedItems.length > count),
      loadedItems.length > count && h("button.more", { onclick }, "Show more"),
    );
  }
  async function onclick({ target }) {
    target.disabled = true;
    await loadMore(100).finally(() => (target.disabled = false));
    container.querySelector(":scope > .more")?.focus({ preventScroll: true });
  }
  await loadMore(Math.min(4900, Math.max(100, getSavedState(name) ?? 0)));
  return container;
}

const renderCard = (name, ...body) => h("section.card", null, h("h2", null, name), body);

function renderSearchBox(placeholder, value, onchange) {
  let timer;
  const oninput = (event) => {
    clearTimeout(timer);
    timer = setTimeout(() => event.target.isConnected && onchange(event.target.value.trim()), 120);
  };
  return h("input", {
    type: "search",
    placeholder: placeholder,
    "aria-label": placeholder,
    value,
    oninput,
  });
}

const router = { prefix: "", views: {}, navigationCount: 0 };

function buildUrl(path, parameters = {}) {
  const nonEmptyParameters = Object.entries(parameters).filter(([, value]) => value);
  return (
    router.prefix +
    path +
    (nonEmptyParameters.length ? "?" + new URLSearchParams(nonEmptyParameters) : "")
  );
}

function getCurrentRoute() {
  const route = router.prefix ? location.hash.slice(1) || "/" : location.pathname + location.search;
  const [path, query] = route.split(/\?(.*)/);
  return { path, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

// View state is saved in the history entry, so that Back and Reload restore it.
const getSavedState = (name) => history.state?.[name];

function registerSavedState(element, name, getState) {
  element.dataset.stateKey = name;
  return Object.assign(element, { getState });
}

function saveViewState() {
  if (document.querySelector("main").ariaBusy) return;
  const states = [...document.querySelectorAll("[data-state-key]")].map((element) => [
    element.dataset.stateKey,
    element.getState(),
  ]);
  history.replaceState({ ...Object.fromEntries(states), scroll: scrollY }, "");
}

// Merges `changes` into the query parameters of the current URL, without navigating.
function updateQueryParameters(changes) {
  const { path, parameters } = getCurrentRoute();
  history.replaceState(history.state, "", buildUrl(path, { ...parameters, ...changes }));
}

function navigateTo(href) {
  saveViewState();
  history.pushState(null, "", href);
  renderRoute();
}

// Renders the current route. A view returns `title`, `content` and optionally `onMount`, which runs after insertion.
async function renderRoute() {
  const main = document.querySelector("main");
  const navigationId = ++router.navigationCount;
  const { path, parameters } = getCurrentRoute();
  main.setAttribute("aria-busy", "true");
  let view;
  try {
    if (!router.views[path]) throw new Error("There is no view at this URL.");
    view = await router.views[path](parameters);
  } catch (error) {
    view = {
      title: "Nothing to show",
      content: renderEmptyState("Nothing to show", error.message),
    };
  }
  if (navigationId !== router.navigationCount) return;
  document.title = view.title;
  setChildren(main, view.content).removeAttribute("aria-busy");
  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = link.dataset.paths.split(" ").includes(path) ? "page" : null;
  }
  main.focus({ preventScroll: true });
  document.querySelector(".alert")?.remove();
  scrollTo(0, 0);
  view.onMount?.();
  if (getSavedState("scroll") != null) scrollTo(0, getSavedState("scroll"));
  dispatchEvent(new Event("shown"));
}

function renderThemeButton() {
  const style = document.documentElement.style;
  function onclick() {
    const isDark = style.colorScheme
      ? style.colorScheme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = localStorage.webatlasTheme = isDark ? "light" : "dark";
  }
  try {
    style.colorScheme = localStorage.webatlasTheme ?? "";
  } catch {
    // If storage is disabled, the system's color scheme applies.
  }
  const label = "Switch between light and dark";
  return h("button.theme", { onclick, title: label, "aria-label": label });
}

function startRouter(prefix, views) {
  Object.assign(router, { prefix, views });
  document.querySelector(".bar").append(renderThemeButton());
  history.scrollRestoration = "manual";
  addEventListener("popstate", renderRoute);
  let timer;
  for (const eventType of ["scroll", "click", "keyup"]) {
    addEventListener(
      eventType,
      () => (clearTimeout(timer), (timer = setTimeout(saveViewState, 400))),
      true,
    );
  }
  addEventListener("beforeunload", saveViewState);
  addEventListener("click", (event) => {
    const href = event.target.closest("a")?.getAttribute("href") ?? "";
    const isPlainClick = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
    if (
      isPlainClick &&
      href.startsWith(prefix) &&
      Object.hasOwn(views, href.slice(prefix.length).split("?")[0])
    ) {
      event.preventDefault();
      navigateTo(href);
    }
  });
  addEventListener("keydown", (event) => {
    const searchInput = document.querySelector("input[type=search]");
    if (event.key === "/" && searchInput && !event.target.matches("input")) {
      event.preventDefault();
      searchInput.focus();
      searchInput.select();
    }
  });
  addEventListener("unhandledrejection", (event) => {
    document.querySelector(".alert")?.remove();
    const closeButton = h("button", { onclick: () => closeButton.parentElement.remove() }, "Close");
    document.body.append(h("p.notice.alert", { role: "alert" }, event.reason.message, closeButton));
  });
  renderRoute();
}
