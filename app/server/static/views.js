// Starts the web app. The scripts are concatenated in filename order, so this one runs last.

addEventListener("shown", async () => {
  const { built, stale } = await fetchJson("/api/status").catch(() => ({}));
  document.querySelector(".stale").hidden =
    !(built && stale) || ["/crawl", "/docs"].includes(getCurrentRoute().path);
});

startRouter("", {
  "/": renderSearchView,
  "/search": renderSearchView,
  "/sites": renderSitesView,
  "/site": renderSiteView,
  "/page": renderPageView,
  "/crawl": renderCrawlView,
  "/docs": renderDocsView,
});
