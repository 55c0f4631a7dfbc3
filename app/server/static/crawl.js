// The Crawl view, which polls the crawl's state once per second.

const CHART_SECONDS = 120;
const samples = []; // Retained while other views are open.
const STATE_DESCRIPTIONS = {
  paused: "The workers are paused until “webatlas resume”.",
  building: "The crawl is done. Its sites, trees and search index are being built.",
  finished: "The queue is empty. These statistics are final.",
  stopped: "The crawl was interrupted. Rerun the command to resume it.",
  crashed:
    "The crawl exited unexpectedly. These are the last known statistics. Rerun the command to resume it.",
  unreachable:
    "The crawl is unreachable, and may still be running. These are the last known statistics.",
};
const isActiveState = (state) => ["preparing", "running", "paused"].includes(state);

// Updates `oldNode` to match `newNode`. Only differing nodes are replaced, to preserve the text selection.
function patchNode(oldNode, newNode) {
  if (oldNode === newNode || oldNode.isEqualNode(newNode)) return;
  if (
    oldNode.nodeType !== Node.ELEMENT_NODE ||
    !oldNode.cloneNode().isEqualNode(newNode.cloneNode())
  )
    return oldNode.replaceWith(newNode);
  const [oldChildren, newChildren] = [[...oldNode.childNodes], [...newNode.childNodes]];
  newChildren.forEach((child, index) =>
    oldChildren[index] ? patchNode(oldChildren[index], child) : oldNode.append(child),
  );
  for (const child of oldChildren.slice(newChildren.length)) child.remove();
}

function renderChart(name, getValue, format) {
  const createSvgElement = (tag, attributes, ...children) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const pair of Object.entries(attributes)) element.setAttribute(...pair);
    return setChildren(element, children);
  };
  const lastSample = samples.at(-1);
  const span = Math.max(15, Math.round(lastSample.time - samples[0].time));
  const peak = Math.max(...samples.map(getValue));
  const points = samples.map((sample) => [
    100 - (100 * (lastSample.time - sample.time)) / span,
    100 - (94 * getValue(sample)) / (peak || 1),
  ]);
  return h(
    "section.card.chart",
    null,
    h("div.heading", null, h("h2", null, name), h("strong", null, format(getValue(lastSample)))),
    createSvgElement(
      "svg",
      {
        viewBox: "0 0 100 101",
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `${name} over time`,
      },
      createSvgElement("polygon", {
        points: [[points[0][0], 101], ...points, [100, 101]].join(" "),
      }),
      createSvgElement("polyline", { points: points.join(" ") }),
    ),
    h(
      "div.heading.address",
      null,
      h("span", null, `Last ${span} s`),
      h("span", null, `Peak ${format(peak)}`),
    ),
  );
}

function renderDashboard({ state, figures: crawl, time, reason }) {
  const isActive = isActiveState(state);
  const renderListCard = (name, rows, renderRows, emptyText = "None yet.") =>
    renderCard(name, rows.length ? renderRows(rows) : h("p.muted", null, emptyText));
  const getTopEntries = (counts) =>
    Object.entries(counts)
      .sort((a, b) => b[1] - a[1])
      .slice(0, 10);
  const formatRate = (value) => (value < 10 ? value.toFixed(1) : formatNumber(value));
  const workers = crawl.workers.map((worker) => [
    worker.id,
    formatNumber(worker.pages),
    formatRate(worker.rate),
    formatNumber(worker.hosts),
    `${formatNumber(worker.heartbeat_age)} s ago`,
  ]);
  const lostWorkers = crawl.lost_workers.map((worker) => [
    worker.id,
    formatNumber(worker.pages),
    "",
    "",
    h("span.bad", null, `lost ${formatNumber(worker.heartbeat_age)} s ago`),
  ]);
  const failing = crawl.failing.map((host) => [
    host.host,
    host.detail,
    formatNumber(host.failures),
  ]);
  return [
    h("h1", null, `Crawl “${crawl.name}” `, h("span.state", { "data-state": state }, state)),
    h(
      "p.muted",
      { role: "status" },
      STATE_DESCRIPTIONS[state],
      reason && ` ${reason}`,
      !isActive && ` (${new Date(time * 1000).toLocaleString()})`,
    ),
    h(
      "div.pair",
      null,
      renderCard(
        "This run",
        h(
          "div.tiles",
          null,
          renderTile("Pages", formatNumber(crawl.totals.pages)),
          renderTile("Downloaded", formatBytes(crawl.totals.bytes)),
          renderTile("Errors", formatNumber(crawl.totals.errors)),
          isActive
            ? renderTile("In progress", formatNumber(crawl.leased))
            : renderTile("Still queued", formatNumber(crawl.queued + crawl.leased)),
        ),
      ),
      renderCard(
        "All runs in this data directory",
        h(
          "div.tiles",
          null,
          renderTile("Stored", formatNumber(crawl.totals.kept)),
          renderTile("Suspended for a later run", formatNumber(crawl.held)),
        ),
      ),
    ),
    h(
      "div.trio",
      null,
      renderListCard("Outcomes of this run", getTopEntries(crawl.outcomes), renderBarChart),
      renderListCard(
        "Stored by cluster, all runs",
        getTopEntries(crawl.clusters).map(([cluster, pages]) => [
          formatClusterName(cluster),
          pages,
        ]),
        renderBarChart,
      ),
      isActive && [
        renderListCard(
          "Longest queues",
          crawl.busiest.map((host) => [host.host, host.queued]),
          renderBarChart,
          "Nothing is queued.",
        ),
        renderChart("Pages per second", (sample) => sample.pages, formatRate),
        renderChart("Bytes per second", (sample) => sample.bytes, formatBytes),
        renderChart("Queue", (sample) => sample.queued, formatNumber),
      ],
    ),
    h(
      "div.pair",
      null,
      isActive &&
        renderListCard(
          "Workers",
          [...workers, ...lostWorkers],
          (rows) => renderTable(["Worker", "Pages#", "Per second#", "Hosts#", "Heartbeat#"], rows),
          "No worker is running.",
        ),
      renderListCard(
        "Failing hosts",
        failing,
        (rows) => renderTable(["Host", "Last failure", "Failures#"], rows),
        "No host is failing.",
      ),
    ),
  ];
}

async function renderCrawlView() {
  const [container, seeds] = [h("div.stack"), h("div.seeds")];
  let lastProgress = {};

  async function updateDashboard() {
    const progress = await fetchJson("/api/crawl").catch((error) => ({
      ...lastProgress,
      state: "unreachable",
      reason: error.message,
    }));
    if (isActiveState(progress.state)) {
      const time = Date.now() / 1000;
      samples.push({ time, ...progress.figures.rates, queued: progress.figures.queued });
      while (samples[0].time < time - CHART_SECONDS) samples.shift();
      setChildren(seeds);
    } else if (progress.state !== lastProgress.state && progress.state !== "unreachable") {
      renderSeedsCard().then(
        (seedsCard) => setChildren(seeds, seedsCard),
        () => setChildren(seeds),
      );
    }
    const title = progress.state === "none" ? "No crawl is running" : "The crawl cannot be reached";
    const advice = progress.state === "none" && [
      "Start one with ",
      h("code", null, "webatlas crawl URL"),
      " and it will appear here.",
      h("br"),
    ];
    patchNode(
      container,
      h(
        "div.stack",
        null,
        progress.figures
          ? renderDashboard(progress)
          : renderEmptyState(title, advice, h("small", null, progress.reason)),
      ),
    );
    lastProgress = progress;
  }

  await updateDashboard();
  async function schedulePoll() {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    if (container.isConnected) updateDashboard().finally(schedulePoll);
  }
  return { title: "Crawl", content: [container, seeds], onMount: schedulePoll };
}
