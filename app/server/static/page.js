// The Page view, which shows the crawl record for one URL.

function formatBytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, count)) / 3));
  return `${(count / 1000 ** power).toFixed(power ? 1 : 0)} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

// Browsers are slow with thousands of elements, so a very long `text` is returned as one string.
function renderParagraphs(text) {
  const lines = text.split("\n");
  return lines.length > 5000 ? text : lines.map((line) => h("p", null, line));
}

const renderLinkList = (items, emptyText) =>
  items.length
    ? h(
        "ul.links",
        null,
        items.map((item) => h("li", null, item)),
      )
    : h("p.muted", null, emptyText);

function renderBacklinks(url) {
  const renderLink = (sourceUrl) =>
    h("a", { href: store.buildPageUrl(sourceUrl), dir: "auto" }, formatRelativeUrl(sourceUrl, url));
  return renderPaginatedList(
    "links in",
    (offset, limit) => fetchJson("/api/backlinks", { url, offset, limit }),
    (urls) => renderLinkList(urls.map(renderLink), "No crawled page links here."),
  );
}

async function renderUnvisitedView(url) {
  const explanation = h(
    "p.muted",
    null,
    "The crawl has not visited this URL. ",
    h("code", null, "webatlas why URL"),
    " shows the reason. ",
    renderExternalLink(url, "Open it on the web"),
  );
  return {
    title: formatUrl(url),
    content: [
      h("h1", null, formatUrl(url)),
      explanation,
      renderCard("Links in", await renderBacklinks(url)),
    ],
  };
}

async function renderPageView({ url }) {
  const page = await fetchJson("/api/page", { url }).catch((error) =>
    error.cause === 404 ? null : Promise.reject(error),
  );
  if (!page) return renderUnvisitedView(url);
  const { visit, content, path } = page;
  const node = path.at(-1);
  const renderLink = (target, text = formatRelativeUrl(target, page.url)) =>
    h("a", { href: store.buildPageUrl(target), dir: "auto" }, text);
  const buildTreeUrl = (treeNode) => buildUrl("/site", { url: treeNode.site, page: treeNode.url });
  const title = content?.title || visit.title || formatUrl(page.url);
  const renderOutlink = ({ target, text, nofollow }) => [
    renderLink(target),
    nofollow && h("span.tag", null, "nofollow"),
    h("div.address", { dir: "auto" }, text),
  ];
  const [linksIn, linksOut] = await Promise.all([
    renderBacklinks(page.url),
    renderPaginatedList(
      "links out",
      (offset, limit) => page.links.slice(offset, offset + limit),
      (links) => renderLinkList(links.map(renderOutlink), "None are known."),
    ),
  ]);
  const noText =
    content?.error ||
    (visit.digest
      ? "There is none, or the page has not been built yet."
      : "No page is stored for this address.");
  return {
    title,
    content: [
      renderBreadcrumbs(
        path
          .slice(0, -1)
          .map((treeNode) => h("a", { href: buildTreeUrl(treeNode) }, getPageLabel(treeNode))),
      ),
      h("h1", { dir: "auto" }, title),
      h(
        "p.address",
        null,
        renderExternalLink(page.url),
        " ",
        visit.sent && h("span.tag", null, "rendered"),
      ),
      h(
        "div.split",
        null,
        h(
          "div.stack",
          null,
          renderCard(
            "Stored text",
            content?.text
              ? h("div.text", { dir: "auto", tabindex: 0 }, renderParagraphs(content.text))
              : h("p.muted", null, noText),
          ),
          h(
            "div.pair",
            null,
            renderCard("Links in", linksIn),
            renderCard(
              ["Links out ", h("span.count", null, formatNumber(page.links.length))],
              linksOut,
            ),
          ),
        ),
        h(
          "div.stack",
          null,
          node &&
            renderCard(
              "Position in the site",
              renderDefinitionList(
                listNodeProperties(
                  node,
                  node.parent && renderLink(node.parent, getPageLabel(path.at(-2))),
                ),
              ),
              h("p.actions", null, h("a.button", { href: buildTreeUrl(node) }, "Show in the tree")),
            ),
          renderCard(
            "Metadata",
            renderDefinitionList([
              ["Outcome", page.outcome],
              ["Reason", visit.detail],
              ["Status", visit.status],
              ["Redirects to", visit.location && renderLink(visit.location)],
              ["Duplicate of", page.duplicate_of && renderLink(page.duplicate_of)],
              ["Similar to", node?.similar_to && renderLink(node.similar_to)],
              ["Visited", new Date(visit.time * 1000).toLocaleString()],
              ["Modified", visit.last_modified],
              ["Type", visit.content_type],
              ["Rendered", visit.sent && "Yes: its text and links are those after its scripts ran"],
              ["Size", visit.digest && formatBytes(visit.size)],
              ["Language", content?.language],
              ["Description", content?.description],
              ["Keywords", content?.keywords.join(", ")],
              ["Author", content?.author],
              ["Page rank", node && `${(100 * node.rank).toPrecision(2)}% of its source`],
            ]),
          ),
        ),
      ),
    ],
  };
}
