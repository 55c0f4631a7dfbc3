// A treemap of a site's sections, up to three levels deep. Area is proportional to page count.

const MAX_LOADED_CHILDREN = 5000;
const MIN_BOX_AREA = 4500; // Square pixels.
const LETTER_WIDTH = 8; // Pixels; an upper estimate.
const BOX_ASPECT_RATIO = 2; // Labels are more readable in wide boxes than in square ones.
const HUES = [200, 150, 35, 285, 5, 95, 240, 330, 175, 60];

// Squarified treemap layout. `parts` must be sorted by descending size.
function computeTreemapLayout(parts, width, height) {
  const scale = (width * height) / parts.reduce((sum, part) => sum + part.size, 0);
  const boxes = [];
  let [x, y] = [0, 0];
  for (let first = 0; first < parts.length;) {
    const isVertical = width - x >= height - y;
    const side = isVertical ? height - y : width - x;
    let [end, area, bestRatio] = [first, 0, Infinity];
    for (; end < parts.length; end += 1) {
      const nextArea = area + parts[end].size * scale;
      const square = (nextArea / side) ** 2;
      const worstRatio = Math.max(
        (parts[first].size * scale) / square,
        square / (parts[end].size * scale),
      );
      if (worstRatio > bestRatio) break;
      [area, bestRatio] = [nextArea, worstRatio];
    }
    const thickness = area / side;
    let offset = 0;
    for (const part of parts.slice(first, end)) {
      const length = (part.size * scale) / thickness;
      boxes.push(
        isVertical
          ? [part, x, y + offset, thickness, length]
          : [part, x + offset, y, length, thickness],
      );
      offset += length;
    }
    [x, y, first] = isVertical ? [x + thickness, y, end] : [x, y + thickness, end];
  }
  return boxes;
}

// Returns the children that are large enough for a label, plus one part that aggregates the rest.
async function loadTreemapParts(source, node, area) {
  const children = await source.getChildren(node, 0, MAX_LOADED_CHILDREN);
  const minSize = (MIN_BOX_AREA * node.size) / area;
  const parts = children.filter((child) => child.size >= minSize).sort((a, b) => b.size - a.size);
  const size = parts.reduce((rest, part) => rest - part.size, node.size - 1);
  const label = node.children - parts.length === size ? "Single pages" : "Other pages";
  const rest = children.filter((child) => child.size < minSize).sort((a, b) => b.size - a.size);
  return (size ? [...parts, { label, size, url: node.url, rest }] : parts).sort(
    (a, b) => b.size - a.size,
  );
}

async function renderTreemapTab(source, { page }) {
  const path = await source.getPath(page ?? source.site.url);
  if (path.length > 1 && !path.at(-1).children) path.pop();
  const root = path.at(-1);
  const buildNodeUrl = (node, tab) => buildTabUrl(source.site, tab, node.url);
  const width = document.querySelector("main").clientWidth;
  const height = Math.max(440, Math.min(760, innerHeight - 265));

  // Lists the labels of `pages` in a box that is too small for nested boxes.
  function renderPageLabels(pages, boxWidth, boxHeight) {
    const [columns, rows] = [
      Math.max(1, Math.floor(boxWidth / 190)),
      Math.floor((boxHeight - 36) / 18),
    ];
    const visiblePages = pages.slice(
      0,
      pages.length > columns * rows ? columns * rows - 1 : undefined,
    );
    const renderLink = (node) =>
      h(
        "a",
        {
          href: buildNodeUrl(node, node.children ? "sections" : ""),
          title: getPageLabel(node),
          dir: "auto",
        },
        getPageLabel(node),
      );
    return h(
      "div.names",
      { style: { "--columns": columns } },
      visiblePages.map(renderLink),
      visiblePages.length < pages.length &&
        h("span", null, `and ${formatNumber(pages.length - visiblePages.length)} more`),
    );
  }

  async function renderBoxes(parts, outerWidth, outerHeight, level) {
    const formatPercent = (length, total) => `${(100 * length) / total}%`;
    return Promise.all(
      computeTreemapLayout(parts, outerWidth / BOX_ASPECT_RATIO, outerHeight).map(
        async ([part, left, y, layoutWidth, boxHeight], index) => {
          const [x, boxWidth] = [left * BOX_ASPECT_RATIO, layoutWidth * BOX_ASPECT_RATIO];
          const style = {
            left: formatPercent(x, outerWidth),
            top: formatPercent(y, outerHeight),
            width: formatPercent(boxWidth, outerWidth),
            height: formatPercent(boxHeight, outerHeight),
            ...(level === 1 && {
              "--hue": HUES[index % HUES.length],
              "--colour": part.rest ? 0 : 1,
            }),
          };
          const canSubdivide =
            level < 3 && part.children && boxWidth > 120 * level && boxHeight > 90;
          const innerParts = canSubdivide
            ? await loadTreemapParts(source, part, boxWidth * (boxHeight - 28))
            : [];
          const isDivided = innerParts.some((child) => !child.rest);
          const listedPages =
            !isDivided && boxWidth > 120 && boxHeight > 90 && (part.rest ?? innerParts[0]?.rest);
          const title = `${getPageLabel(part)}: ${formatCount(part.size, "page")}`;
          const lines = { "--lines": Math.max(1, Math.floor((boxHeight - 30) / 16)) };
          const name = getPageLabel(part).replaceAll("\u00a0", " ");
          // If the label's words would be truncated too much, only the tooltip shows it.
          const labelFits =
            boxHeight > 26 &&
            boxWidth - 16 >
              LETTER_WIDTH *
                Math.min(9, Math.max(...name.split(/[ -]/).map((word) => word.length)));
          return h(
            isDivided
              ? "div.box.divided"
              : boxHeight < 46 || listedPages
                ? "div.box.low"
                : "div.box",
            { style },
            h(
              "a",
              {
                href: buildNodeUrl(part, part.children ? "sections" : ""),
                title,
                "aria-label": title,
                style: lines,
              },
              labelFits && [
                h("span", { dir: "auto" }, name),
                part.size > 1 && h("small", null, formatNumber(part.size)),
              ],
            ),
            listedPages && renderPageLabels(listedPages, boxWidth, boxHeight),
            isDivided &&
              h(
                "div.inside",
                null,
                await renderBoxes(innerParts, boxWidth, boxHeight - 28, level + 1),
              ),
          );
        },
      ),
    );
  }

  if (!root.children)
    return { content: renderEmptyState("No sections", "There are no pages below this one.") };
  const boxes = await renderBoxes(
    await loadTreemapParts(source, root, width * height),
    width,
    height,
    1,
  );
  return {
    content: [
      h(
        "div.heading",
        null,
        renderBreadcrumbs(
          path.map((node) =>
            node === root
              ? h("strong", null, getPageLabel(node))
              : h("a", { href: buildNodeUrl(node, "sections") }, getPageLabel(node)),
          ),
        ),
        h(
          "span.muted",
          null,
          "Area represents page count. Choose a section to look inside. ",
          h("a", { href: buildNodeUrl(root) }, "Show in the tree"),
        ),
      ),
      h("div.treemap", { style: { height: `${height}px` } }, boxes),
    ],
  };
}
