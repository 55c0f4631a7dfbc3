// The list of clusters, sources and sites, the seeds' verdicts, and the view of one site.

const INITIAL_CLUSTER_COUNT = 14;
const buildTabUrl = (site, tab, page) => buildUrl("/site", { url: site.url, tab, page });
const countFindings = (site) => Object.values(site.findings).reduce((sum, count) => sum + count, 0);

// `counts` contains `[cluster, count]` pairs. `buildHref(cluster)` returns the URL that selects one.
function renderClusterChips(counts, selectedCluster, buildHref) {
  const chips = counts.map(([cluster, count]) =>
    renderChip(formatClusterName(cluster), count, buildHref(cluster), cluster === selectedCluster),
  );
  const hiddenChips = chips.slice(INITIAL_CLUSTER_COUNT).filter((element) => !element.ariaCurrent);
  const onclick = (event) => {
    event.target.replaceWith(...hiddenChips);
    hiddenChips[0].focus();
  };
  return h(
    "nav.chips",
    { "aria-label": "Clusters" },
    renderChip(
      "All",
      counts.reduce((sum, [, count]) => sum + count, 0),
      buildHref(""),
      !selectedCluster,
    ),
    chips.filter((element) => !hiddenChips.includes(element)),
    hiddenChips.length > 0 && h("button.chip", { onclick }, `${hiddenChips.length} more…`),
  );
}

async function renderSitesView({ cluster, find: filterText = "" }) {
  const { sources, sites } = await store.getSiteIndex();
  if (!sites.length) {
    const advice = [
      "Run ",
      h("code", null, "webatlas crawl URL"),
      ", or ",
      h("code", null, "webatlas build"),
      " if pages are already stored.",
    ];
    return { title: "Sites", content: renderEmptyState("No site is mapped yet", advice) };
  }
  const indexBySource = new Map(sources.map((source, index) => [source.source, index]));
  const rankedSites = sites.toSorted(
    (a, b) => indexBySource.get(a.source) - indexBySource.get(b.source),
  );
  const clusters = new Map();
  for (const site of sites) clusters.set(site.cluster, (clusters.get(site.cluster) ?? 0) + 1);
  const list = h("div.directory");

  function createRow(site, index, visibleSites) {
    const source = sources[indexBySource.get(site.source)];
    const isFirstOfSource = visibleSites[index - 1]?.source !== site.source;
    const brokenCount = site.findings.broken ?? 0;
    const rank = h(
      "span",
      { title: `Linked from ${formatCount(source.linked_from, "other source")}` },
      source.rank.toFixed(2),
    );
    return [
      isFirstOfSource && site.source,
      isFirstOfSource && rank,
      [
        h(
          "a.name",
          { href: buildUrl("/site", { url: site.url }), dir: "auto" },
          getPageLabel(site),
        ),
        h("div.address", null, formatUrl(site.url)),
      ],
      formatNumber(site.pages),
      brokenCount
        ? h(
            "a.bad",
            { href: buildUrl("/site", { url: site.url, tab: "audit" }) },
            formatNumber(brokenCount),
          )
        : h("span.muted", null, "0"),
    ];
  }

  async function filterSites(text) {
    const query = foldText(text);
    const visibleSites = rankedSites.filter(
      (site) =>
        (!cluster || site.cluster === cluster) &&
        foldText(`${site.title} ${site.url}`).includes(query),
    );
    const renderRows = (rows) =>
      renderTable(["Source", "Rank#", "Site", "Pages#", "Broken links#"], rows.map(createRow));
    const emptyState = renderEmptyState(
      "No site matches",
      "Try a part of its name or address, or another cluster.",
    );
    setChildren(
      list,
      visibleSites.length
        ? await renderPaginatedList(
            "sites",
            (offset, limit) => visibleSites.slice(offset, offset + limit),
            renderRows,
          )
        : emptyState,
    );
  }

  await filterSites(filterText);
  const pages = sites.reduce((sum, site) => sum + site.pages, 0);
  const searchInput = renderSearchBox("Find a site", filterText, (text) => {
    updateQueryParameters({ find: text });
    filterSites(text);
  });
  return {
    title: "Sites",
    content: [
      h("h1", null, "Sites"),
      h(
        "p.muted",
        null,
        `${formatCount(pages, "page")} in ${formatCount(sites.length, "site")} from ${formatCount(sources.length, "source")}. A source is a registered domain, ranked by links from the others.`,
      ),
      renderClusterChips(
        [...clusters].sort((a, b) => b[1] - a[1]),
        cluster,
        (selectedCluster) => buildUrl("/sites", { cluster: selectedCluster }),
      ),
      h("div.card", null, searchInput, list),
    ],
  };
}

async function renderSeedsCard() {
  const { verdicts } = await store.getSeeds(0, 1);
  const counts = Object.entries(verdicts).map(
    ([verdict, count]) => `${formatNumber(count)} ${verdict}`,
  );
  const createRow = (seed) => [
    store.buildPageUrl
      ? h("a", { href: store.buildPageUrl(seed.final_url) }, formatUrl(seed.seed))
      : renderExternalLink(seed.seed),
    [
      h(seed.verdict === "complete" ? "span.verdict" : "span.verdict.bad", null, seed.verdict),
      h("div.address", null, seed.detail),
    ],
    formatNumber(seed.pages),
  ];
  const loadSeeds = async (offset, limit) => (await store.getSeeds(offset, limit)).seeds;
  return (
    counts.length > 0 &&
    renderCard(
      "Seeds",
      h("p.muted", null, counts.join(", ")),
      await renderPaginatedList("seeds", loadSeeds, (seeds) =>
        renderTable(["Seed", "Verdict", "Pages#"], seeds.map(createRow)),
      ),
    )
  );
}

async function renderSiteView(parameters) {
  const source = await store.openSite(parameters.url ?? "");
  const { site } = source;
  if (parameters.url !== site.url) parameters.page ??= parameters.url;
  const tabs = {
    tree: ["Tree", renderTreeTab],
    sections: ["Sections", renderTreemapTab],
    audit: ["Audit", renderAuditTab],
  };
  const currentTab = Object.hasOwn(tabs, parameters.tab) ? parameters.tab : "tree";
  const { content, onMount } = await tabs[currentTab][1](source, parameters);
  const renderTabLink = ([tab, [name]]) =>
    h(
      "a",
      {
        href: buildTabUrl(site, tab, parameters.page),
        "data-tab": tab,
        "aria-current": tab === currentTab ? "page" : null,
      },
      name,
      tab === "audit" &&
        countFindings(site) > 0 &&
        h("span.count", null, formatNumber(countFindings(site))),
    );
  const hostLists = [
    ["Hosts", site.hosts.length > 1 ? site.hosts : []],
    ["Mirrors", site.mirrors],
  ].filter(([, hosts]) => hosts.length);
  return {
    title: `${getPageLabel(site)} · ${tabs[currentTab][0]}`,
    onMount,
    content: [
      h(
        "div.heading",
        null,
        h(
          "div",
          null,
          renderBreadcrumbs([
            h("a", { href: buildUrl("/sites") }, "Sites"),
            h(
              "a",
              { href: buildUrl("/sites", { cluster: site.cluster }) },
              formatClusterName(site.cluster),
            ),
            h("a", { href: buildUrl("/sites", { find: site.source }) }, site.source),
          ]),
          h("h1", { dir: "auto" }, getPageLabel(site)),
          h(
            "p.address",
            null,
            renderExternalLink(site.url),
            hostLists.map(([name, hosts]) => ` · ${name}: ${hosts.join(", ")}`),
          ),
        ),
        h(
          "div.tiles",
          null,
          renderTile("Pages", formatNumber(site.pages)),
          renderTile("Levels", site.depths.length - 1),
          renderTile("Broken links", formatNumber(site.findings.broken ?? 0)),
        ),
      ),
      h(
        "nav.tabs",
        { "aria-label": "Views of this site" },
        Object.entries(tabs).map(renderTabLink),
      ),
      content,
    ],
  };
}
