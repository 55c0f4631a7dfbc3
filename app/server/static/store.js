// The web app's `store`. It implements the same interface as `offline.js`, using the JSON API.

async function fetchJson(path, parameters) {
  let response;
  try {
    response = await fetch(buildUrl(path, parameters));
  } catch {
    throw new Error("The server is not responding. Is `webatlas serve` still running?");
  }
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : "This URL is incomplete or invalid.", {
    cause: response.status,
  });
}

const store = {
  buildPageUrl: (url) => buildUrl("/page", { url }),
  getSiteIndex: () => fetchJson("/api/sites"),
  getSeeds: (offset, limit) => fetchJson("/api/seeds", { offset, limit }),
  async openSite(url) {
    const site = await fetchJson("/api/site", { url });
    return {
      site,
      getPath: async (url) => (await fetchJson("/api/tree", { url, limit: 1 })).path,
      getChildren: async (node, offset, limit) =>
        (await fetchJson("/api/tree", { url: node.url, offset, limit })).children,
      findPages: (text, limit) => fetchJson("/api/find", { url: site.url, text, limit }),
      getLinkingPages: (kind, index, offset, limit) =>
        fetchJson("/api/finding", { url: site.url, kind, index: String(index), offset, limit }),
      getFindings: (kind, offset, limit) =>
        fetchJson("/api/audit", { url: site.url, kind, offset, limit }),
    };
  },
};
