// The Search view.

const HITS_PER_PAGE = 15;
const SYNTAX_EXAMPLES = [
  ['"exact phrase"', "these words, in this order"],
  ["solar OR wind", "either word"],
  ["energy -nuclear", "exclude a word; NOT does the same"],
  ["site:example.edu", "a domain, a host or a path prefix"],
  ["tld:edu  type:pdf  lang:de", "a cluster, a file type, a language"],
  ["under:URL", "a page and all below it in its site's tree"],
];

function renderSnippet({ snippet, highlights }) {
  const codePoints = [...snippet];
  const boundaries = [0, ...highlights.flat(), codePoints.length];
  return boundaries.slice(1).map((end, index) => {
    const text = codePoints.slice(boundaries[index], end).join("");
    return index % 2 ? h("mark", null, text) : text;
  });
}

async function renderHit(hit) {
  const branch = registerSavedState(
    h("div.branch", { hidden: "" }),
    `open ${hit.url}`,
    () => !branch.hidden,
  );
  const label = "Show this page in its site's tree";
  const toggleButton = h("button.plus", {
    onclick,
    title: label,
    "aria-label": label,
    "aria-expanded": "false",
  });
  let tree;

  function setOpen(isOpen) {
    branch.hidden = !isOpen;
    toggleButton.ariaExpanded = String(isOpen);
  }

  async function onclick() {
    setOpen(branch.hidden);
    if (!branch.firstChild) {
      setChildren(branch, h("p.muted", null, "Loading…")).scrollIntoView({ block: "nearest" });
      await loadTree().catch((error) => {
        setChildren(branch);
        setOpen(false);
        throw error;
      });
      tree.showSelected();
    }
    branch.scrollIntoView({ block: "nearest" });
  }

  async function loadTree() {
    const siteLink = h("a", null, "Open the whole site map");
    const detailsLink = h("a", null, "Page details");
    tree = renderTree(await store.openSite(hit.url), {
      name: `tree ${hit.url}`,
      siblingCount: 3,
      onenter: (node) => navigateTo(store.buildPageUrl(node.url)),
      onselect(path) {
        siteLink.href = buildUrl("/site", { url: hit.site, page: path.at(-1).url });
        detailsLink.href = store.buildPageUrl(path.at(-1).url);
      },
    });
    await tree.openAt(hit.url);
    setChildren(branch, tree, h("p.address", null, siteLink, " · ", detailsLink));
  }

  if (getSavedState(`open ${hit.url}`)) await loadTree().then(() => setOpen(true));

  const renderSectionLink = (ancestor) =>
    h(
      "a",
      { href: buildUrl("/site", { url: hit.site, page: ancestor.url }) },
      getPageLabel(ancestor),
    );
  return h(
    "article.hit",
    null,
    toggleButton,
    h(
      "div",
      null,
      hit.path.length > 1 && renderBreadcrumbs(hit.path.slice(1).map(renderSectionLink)),
      h(
        "h3",
        { dir: "auto" },
        renderExternalLink(hit.url, getPageLabel(hit)),
        hit.type !== "html" && h("span.tag", null, hit.type.toUpperCase()),
      ),
      h("p.snippet", { dir: "auto" }, renderSnippet(hit)),
      h(
        "p.address",
        null,
        formatRelativeUrl(hit.url, hit.site),
        " · ",
        h("a", { href: store.buildPageUrl(hit.url) }, "Details"),
      ),
      branch,
    ),
  );
}

// Groups consecutive hits from the same site, so that the cards preserve the order by score.
function groupHitsBySite(hits) {
  const groups = [];
  for (const hit of hits)
    hit.site === groups.at(-1)?.[0].site ? groups.at(-1).push(hit) : groups.push([hit]);
  return groups;
}

async function renderSiteHits(hits, { q, under }) {
  const { site } = hits[0];
  const name = getPageLabel(hits[0].path[0] ?? hits[0]);
  return h(
    "section.card.group",
    null,
    h(
      "div.heading",
      null,
      h(
        "h2",
        null,
        h("a", { href: buildUrl("/site", { url: site }), dir: "auto" }, name),
        h("span.address", null, formatUrl(site)),
      ),
      !under && h("a.narrow", { href: buildUrl("/search", { q, under: site }) }, "Only this site"),
    ),
    await Promise.all(hits.map(renderHit)),
  );
}

function renderSearchForm(q, under) {
  const searchInput = h("input", {
    type: "search",
    name: "q",
    value: q,
    "aria-label": "Search",
    placeholder: "Search the crawl",
    autocomplete: "off",
  });
  function onsubmit(event) {
    event.preventDefault();
    navigateTo(buildUrl("/search", { q: searchInput.value.trim(), under }));
  }
  function onkeydown(event) {
    if (event.key === "ArrowDown") document.querySelector(".hit h3 a")?.focus();
  }
  return h(
    "form.query",
    { role: "search", onsubmit, onkeydown },
    searchInput,
    h("button", null, "Search"),
  );
}

function moveHitFocus(event) {
  const links = [...document.querySelectorAll(".hit h3 a")];
  const [index, delta] = [links.indexOf(event.target), { ArrowDown: 1, ArrowUp: -1 }[event.key]];
  if (index < 0 || !delta) return;
  event.preventDefault();
  (index + delta < 0 ? document.querySelector(".query input") : links[index + delta])?.focus();
}

const renderSyntaxHelp = () =>
  h(
    "div.card.syntax",
    null,
    renderDefinitionList(
      SYNTAX_EXAMPLES.map(([example, meaning]) => [h("code", null, example), meaning]),
    ),
  );

async function renderWelcome() {
  const { built, clusters } = await fetchJson("/api/status");
  const pages = Object.values(clusters).reduce((sum, count) => sum + count, 0);
  const build = h("code", null, "webatlas build");
  if (!built)
    return renderEmptyState(
      "Nothing to search yet",
      "Run ",
      build,
      ", or wait for the ",
      h("a", { href: "/crawl" }, "crawl"),
      " to end.",
    );
  return [
    h(
      "p.muted",
      null,
      `${formatCount(pages, "page")} in ${formatCount(Object.keys(clusters).length, "cluster")}. `,
      h("a", { href: "/sites" }, "Browse the sites"),
    ),
    renderSyntaxHelp(),
  ];
}

async function renderResults(parameters, page) {
  const { cluster, under } = parameters;
  const result = await fetchJson("/api/search", {
    ...parameters,
    limit: HITS_PER_PAGE,
    offset: (page - 1) * HITS_PER_PAGE,
  });
  const buildSearchUrl = (changes) => buildUrl("/search", { ...parameters, ...changes });
  const clusters = Object.entries(result.clusters);
  const duplicateCount =
    !result.more &&
    result.hits.length > 0 &&
    result.total - (page - 1) * HITS_PER_PAGE - result.hits.length;
  return [
    result.suggestion &&
      h(
        "p.notice",
        null,
        "Did you mean ",
        h(
          "a",
          { href: buildSearchUrl({ q: result.suggestion }) },
          h("strong", null, result.suggestion),
        ),
        "?",
      ),
    under &&
      h(
        "p.notice",
        null,
        `Only in ${formatUrl(under)} · `,
        h("a", { href: buildSearchUrl({ under: "" }) }, "Search all sites"),
      ),
    result.excluded.length > 0 &&
      h(
        "p.notice",
        null,
        "Pages with ",
        h("strong", null, result.excluded.join(", ")),
        " are excluded. ",
        h(
          "a",
          {
            href: buildSearchUrl({
              q: parameters.q.replace(/\bNOT\b/g, "not").replace(/(^|[\s(])-(?=\S)/g, "$1"),
            }),
          },
          "Look for all the words instead",
        ),
      ),
    result.partial &&
      h("p.notice", null, "No page has all of these words. These pages have most of them."),
    clusters.length > 0 &&
      h(
        "div.heading.result-summary",
        null,
        renderClusterChips(clusters, cluster, (selectedCluster) =>
          buildSearchUrl({ cluster: selectedCluster }),
        ),
        h("p.muted", { role: "status" }, formatCount(result.total, "page")),
      ),
    result.hits.length
      ? h(
          "div",
          { onkeydown: moveHitFocus },
          await Promise.all(
            groupHitsBySite(result.hits).map((siteHits) => renderSiteHits(siteHits, parameters)),
          ),
        )
      : [
          renderEmptyState(
            "No page matches",
            "Try fewer words, or other ones. A page must have them all.",
          ),
          renderSyntaxHelp(),
        ],
    duplicateCount > 0 &&
      h(
        "p.muted",
        null,
        `${formatCount(duplicateCount, "duplicate")} not shown. `,
        h("a", { href: buildSearchUrl({ duplicates: "true" }) }, "Show duplicates"),
      ),
    h(
      "nav.actions",
      { "aria-label": "Pages of results" },
      page > 1 && h("a.button", { href: buildSearchUrl({ page: page - 1 }) }, "Previous"),
      result.more && h("a.button", { href: buildSearchUrl({ page: page + 1 }) }, "Next"),
    ),
  ];
}

async function renderSearchView({ q = "", cluster, under, duplicates, page }) {
  const form = renderSearchForm(q, under);
  const body = q
    ? renderResults({ q, cluster, under, duplicates }, Math.max(1, parseInt(page) || 1))
    : renderWelcome();
  return {
    title: q ? `${q} · Search` : "Search · webatlas",
    content: h(
      q ? "div.column" : "div.column.welcome",
      null,
      !q && h("h1", null, "Search"),
      form,
      await body.catch((error) => renderEmptyState("The search could not be done", error.message)),
    ),
    onMount() {
      form.q.focus();
      form.q.setSelectionRange(q.length, q.length);
    },
  };
}
