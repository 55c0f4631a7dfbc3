// A site's Audit tab: one list per kind of finding, and the page count by depth.

const FINDING_LABELS = {
  broken: [
    "Broken links",
    "Links, images, scripts and style sheets that returned an error or no response.",
  ],
  fragment: ["Missing parts", "Links to a fragment that the target page does not have."],
  redirect: [
    "Redirects",
    "Links that reach their page through redirects. Point them at the last address.",
  ],
  canonical: ["Canonicals", "Canonical links that lead to an error or a redirect."],
  hreflang: ["Languages", "Links to other languages that lead to an error or a redirect."],
  sitemap: ["Sitemap entries", "Entries that lead to an error or a redirect."],
  refresh: ["Meta refreshes", "Pages that only redirect, by meta refresh or by a script."],
  title: ["Titles", "Titles that are missing or repeated."],
  description: ["Descriptions", "Descriptions that are missing or repeated."],
  heading: ["Main headings", "Main headings that are missing or repeated."],
  section: [
    "Unclear sections",
    "Pages whose breadcrumb, menu and URL disagree about their section.",
  ],
  orphan: ["Orphans", "Pages that a sitemap lists and no page links to."],
  duplicate: ["Duplicates", "Pages with the very same content as another."],
  "near-duplicate": ["Near-duplicates", "Pages whose main text is almost that of another."],
  deep: ["Deep pages", "Pages that are many clicks from the home page."],
  unchecked: [
    "Not checked",
    "URLs that were not checked, or whose response was inconclusive. They may work.",
  ],
};

async function renderAuditTab(source, parameters) {
  const { site } = source;
  const kinds = [...new Set([...Object.keys(FINDING_LABELS), ...Object.keys(site.findings)])];
  const getLabels = (kind) => FINDING_LABELS[kind] ?? [kind[0].toUpperCase() + kind.slice(1), ""];
  const getCount = (kind) => site.findings[kind] ?? 0;
  const kind = kinds.includes(parameters.kind)
    ? parameters.kind
    : (kinds.find(getCount) ?? kinds[0]);
  const [name, description] = getLabels(kind);
  const renderLink = (url) => renderExternalLink(url, formatRelativeUrl(url, site.url));

  function renderReferrers({ count, pages }, index) {
    const renderLinks = (urls) => urls.map((url) => h("div", null, renderLink(url)));
    if (count < 2) return renderLinks(pages);
    const renderAllLinks = (urls, hasMore) => [
      renderLinks(urls),
      !hasMore && urls.length < count && renderExportHint(urls.length),
    ];
    async function onclick() {
      setChildren(
        list,
        await renderPaginatedList(
          `finding ${index}`,
          (offset, limit) => source.getLinkingPages(kind, index, offset, limit),
          renderAllLinks,
        ),
      );
    }
    const list = h(
      "div",
      null,
      renderLinks(pages),
      count > pages.length &&
        h("button.more", { onclick }, `and ${formatNumber(count - pages.length)} more`),
    );
    return h("details", null, h("summary", null, formatCount(count, "page")), list);
  }

  const renderExportHint = (shownCount) =>
    h(
      "p.muted",
      null,
      `These are the first ${formatNumber(shownCount)}. `,
      h("code", null, "webatlas export audit"),
      " lists them all.",
    );
  const isChain = (finding) => finding.statuses?.length > 0;
  const renderRelatedUrls = (finding) =>
    finding.related.map((url, hop) =>
      h(
        "div",
        null,
        isChain(finding) && `${finding.statuses[hop] ?? ""}\u00a0→\u00a0`,
        renderLink(url),
      ),
    );

  function renderFindings(findings, hasMore) {
    const columns = [
      ["Address", () => true, (finding) => renderLink(finding.url)],
      ["Finding", (finding) => finding.detail, (finding) => finding.detail],
      [
        findings.some(isChain) ? "Leads to" : kind.endsWith("duplicate") ? "Original" : "See also",
        (finding) => finding.related.length,
        renderRelatedUrls,
      ],
      ["Link text", (finding) => finding.texts?.[0], (finding) => finding.texts?.[0]],
      ["Linked from", (finding) => finding.count, renderReferrers],
    ].filter(([, hasValue]) => findings.some(hasValue));
    const isTruncated = !hasMore && findings.length < getCount(kind);
    return [
      renderTable(
        columns.map(([heading]) => heading),
        findings.map((finding, index) =>
          columns.map(([, , renderCell]) => renderCell(finding, index)),
        ),
      ),
      isTruncated && renderExportHint(findings.length),
    ];
  }

  const renderKindChip = (candidateKind) =>
    renderChip(
      getLabels(candidateKind)[0],
      getCount(candidateKind),
      buildUrl("/site", {
        url: site.url,
        tab: "audit",
        kind: candidateKind,
        page: parameters.page,
      }),
      candidateKind === kind,
    );
  const list = getCount(kind)
    ? await renderPaginatedList(
        "findings",
        (offset, limit) => source.getFindings(kind, offset, limit),
        renderFindings,
      )
    : renderEmptyState("None found", "The crawl found none on this site.");
  const levels = site.depths
    .slice(0, 12)
    .map((pages, depth) => [depth ? `Level ${depth}` : "Home", pages]);
  const deeperPageCount = site.depths.slice(12).reduce((sum, pages) => sum + pages, 0);
  return {
    content: [
      h(
        "nav.chips",
        { "aria-label": "Kinds of finding" },
        kinds
          .filter(
            (candidateKind) =>
              getCount(candidateKind) || candidateKind === kind || candidateKind === "broken",
          )
          .map(renderKindChip),
      ),
      h(
        "div.split",
        null,
        h(
          "section.card.findings",
          null,
          h("h2", null, name),
          h("p.muted", null, description),
          list,
        ),
        h(
          "aside.card",
          null,
          h("h2", null, "Pages by depth in the tree"),
          renderBarChart(deeperPageCount ? [...levels, ["Deeper", deeperPageCount]] : levels),
        ),
      ),
    ],
  };
}
