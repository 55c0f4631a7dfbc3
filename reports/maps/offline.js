// The static maps' `store`. The site list is embedded in the page, and each site's tree is in a script.

const [SITE_INDEX, SITE_FILES, CRAWL_FILE] = JSON.parse(
  document.getElementById("directory").textContent,
);
let cachedSource = null;
let cachedCrawl = null;

// The JSONP callback of the scripts in `sites/`. Builds reuse existing scripts, so the name is fixed.
function loaded(data) {
  document.currentScript.data = data;
}

async function loadScript(file) {
  const script = h("script", { src: `sites/${file}`, charset: "utf-8" });
  await new Promise((resolve) =>
    document.head.append(Object.assign(script, { onload: resolve, onerror: resolve })),
  );
  script.remove();
  if (!script.data)
    throw new Error(`sites/${file} is missing. If the maps were built again, reload this page.`);
  return script.data;
}

const loadCrawl = async () => (cachedCrawl ??= await loadScript(CRAWL_FILE));

async function loadSite(site, file) {
  // Rows are in preorder, so a page's subtree is the `size` rows that start at its index.
  const { rows, reasons, audit } = await loadScript(file);
  const renderedUrls = new Set((await loadCrawl()).rendered);
  const origin = site.url.slice(0, site.url.indexOf("/", 8));
  const getUrl = (index) => (rows[index][0][0] === "/" ? origin : "") + rows[index][0];
  const getSize = (index) => rows[index][2];
  const findRowIndex = (url) => rows.findIndex((_, index) => getUrl(index) === url);
  let searchRows;

  const parents = new Int32Array(rows.length).fill(-1);
  const positions = new Int32Array(rows.length);
  for (let index = 0; index < rows.length; index += 1) {
    for (
      let child = index + 1, position = 0;
      child < index + getSize(index);
      child += getSize(child)
    ) {
      parents[child] = index;
      positions[child] = position++;
    }
  }

  function getNode(index) {
    const [, label, size, children, reason, confidence, clicks, inlinks, outcome] = rows[index];
    const [url, position, evidence] = [getUrl(index), positions[index], reasons[reason]];
    return {
      index,
      position,
      url,
      label,
      size,
      children,
      evidence,
      confidence,
      clicks,
      inlinks,
      outcome,
      rendered: renderedUrls.has(url),
    };
  }

  function getPath(target) {
    const path = [];
    for (
      let index = target;
      index >= 0 && path.length < MAX_EXPANDED_LEVELS;
      index = parents[index]
    )
      path.unshift(getNode(index));
    return path;
  }

  return {
    site,
    hasPage: (url) => findRowIndex(url) >= 0,
    getPath: (url) => getPath(Math.max(0, findRowIndex(url))),
    getChildren(node, offset, limit) {
      const childNodes = [];
      for (
        let index = node.index + 1;
        index < node.index + node.size && childNodes.length < limit;
        index += getSize(index)
      ) {
        if (positions[index] >= offset) childNodes.push(getNode(index));
      }
      return childNodes;
    },
    // Same order as page_finder.py: exact matches, then by label, then by URL.
    findPages(text, limit) {
      searchRows ??= rows.map((row, index) => [
        foldText(row[1]),
        foldText(formatUrl(getUrl(index))),
      ]);
      const query = foldText(formatUrl(text));
      const [words, urlSuffix] = [query.split(/\s+/), "/" + query.replace(/^\/+|\/+$/g, "")];
      const matchesByRank = [[], [], [], []];
      searchRows.forEach(([label, url], index) => {
        if (!words.every((word) => label.includes(word) || url.includes(word))) return;
        const isExact = label === query || `/${url}`.replace(/\/+$/, "").endsWith(urlSuffix);
        matchesByRank[
          isExact
            ? 0
            : label.startsWith(query)
              ? 1
              : words.every((word) => label.includes(word))
                ? 2
                : 3
        ].push(index);
      });
      return {
        total: matchesByRank.flat().length,
        paths: matchesByRank.flat().slice(0, limit).map(getPath),
      };
    },
    getFindings: (kind, offset, limit) =>
      audit[kind]
        .slice(offset, offset + limit)
        .map(([finding, pages]) => ({ ...finding, pages: pages.slice(0, 10).map(getUrl) })),
    getLinkingPages: (kind, index, offset, limit) =>
      audit[kind][index][1].slice(offset, offset + limit).map(getUrl),
  };
}

const store = {
  getSiteIndex: () => SITE_INDEX,
  async getSeeds(offset, limit) {
    const { seeds } = await loadCrawl();
    const verdicts = {};
    for (const { verdict } of seeds) verdicts[verdict] = (verdicts[verdict] ?? 0) + 1;
    return { verdicts, seeds: seeds.slice(offset, offset + limit) };
  },
  async openSite(url) {
    const exactSites = SITE_INDEX.sites.filter((site) => site.url === url);
    for (const site of exactSites.length
      ? exactSites
      : SITE_INDEX.sites.filter((site) => site.hosts.includes(url.split("/")[2]))) {
      if (cachedSource?.site !== site)
        cachedSource = await loadSite(site, SITE_FILES[SITE_INDEX.sites.indexOf(site)]);
      if (cachedSource.hasPage(url)) return cachedSource;
    }
    throw new Error(`These maps have no page at ${url}.`);
  },
};

if (!location.hash && SITE_INDEX.sites.length === 1) {
  history.replaceState(null, "", "#/site?" + new URLSearchParams({ url: SITE_INDEX.sites[0].url }));
}
const renderSeedsView = async () => ({
  title: "Seeds",
  content:
    (await renderSeedsCard()) ||
    renderEmptyState("No seeds", "These pages were stored without any."),
});
startRouter("#", {
  "/": renderSitesView,
  "/sites": renderSitesView,
  "/site": renderSiteView,
  "/seeds": renderSeedsView,
});
