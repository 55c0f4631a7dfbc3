// Runs in each page before the page's scripts. It detects when the DOM is stable and serializes it.
// `tab.py` calls `waitUntilStable` and `serializeDocument`.
(() => {
  const QUIET_MS = 80; // The page is stable after this long without activity.
  const ROUND_MS = 1000; // the timeout of one `waitUntilStable` call
  const AWAITED_TIMER_MS = 3000; // Longer timers are not waited for.
  const {
    setTimeout: nativeSetTimeout,
    clearTimeout: nativeClearTimeout,
    requestAnimationFrame: nativeRequestAnimationFrame,
  } = window;
  const getTime = performance.now.bind(performance);

  window.open = () => null;
  window.print = () => {};
  for (const name of ["RTCPeerConnection", "webkitRTCPeerConnection", "WebTransport"]) {
    delete window[name];
  }

  // Content often appears after a short timer. Timers nested more than two deep are not waited
  // for, since they usually belong to a clock or polling loop.
  const pendingTimers = new Set();
  let currentTimerDepth = 0;
  window.setTimeout = (callback, delay, ...args) => {
    if (typeof callback !== "function" || delay > AWAITED_TIMER_MS) {
      return nativeSetTimeout(callback, delay, ...args);
    }
    const timerDepth = currentTimerDepth + 1;
    const id = nativeSetTimeout(() => {
      if (pendingTimers.delete(id)) recordActivity();
      currentTimerDepth = timerDepth;
      try {
        callback.apply(window, args);
      } finally {
        currentTimerDepth = 0;
      }
    }, delay);
    if (timerDepth <= 2) pendingTimers.add(id);
    return id;
  };
  window.clearTimeout = (id) => {
    pendingTimers.delete(id);
    nativeClearTimeout(id);
  };

  let lastActivityTime = getTime();
  const recordActivity = () => (lastActivityTime = getTime());
  new PerformanceObserver(recordActivity).observe({ type: "resource" });
  window.addEventListener("load", recordActivity);

  // Count pending requests and body reads, since each step can be slow on a loaded machine.
  let pendingOperationCount = 0;
  const beginOperation = () => void pendingOperationCount++;
  const endOperation = () => void (pendingOperationCount--, recordActivity());
  for (const [owner, ...names] of [[window, "fetch"], [Response.prototype, "json", "text"]]) {
    for (const name of names) {
      const nativeMethod = owner[name];
      owner[name] = function (...args) {
        beginOperation();
        return nativeMethod.apply(this, args).finally(endOperation);
      };
    }
  }
  const nativeSend = XMLHttpRequest.prototype.send;
  XMLHttpRequest.prototype.send = function (body) {
    this.addEventListener("loadend", endOperation, { once: true });
    beginOperation();
    return nativeSend.call(this, body);
  };

  const observer = new MutationObserver(recordActivity);
  const roots = [document]; // the document and all shadow roots
  const observeRoot = (root) =>
    observer.observe(root, { childList: true, characterData: true, subtree: true });
  observeRoot(document);
  const nativeAttachShadow = Element.prototype.attachShadow;
  Element.prototype.attachShadow = function (options) {
    const root = nativeAttachShadow.call(this, options);
    roots.push(root);
    observeRoot(root);
    return root;
  };

  const sleep = (ms) => new Promise((resolve) => nativeSetTimeout(resolve, ms));
  const waitForFrame = () =>
    Promise.race([new Promise(nativeRequestAnimationFrame.bind(window)), sleep(200)]);

  // Returns the elements that can be scrolled further down.
  function findScrollableElements() {
    const canScroll = (element) =>
      element?.scrollHeight > element?.scrollTop + element?.clientHeight + 50;
    const containers = [...document.querySelectorAll("body, div, main, section, ul")];
    const panes = containers.filter(
      (element) =>
        element.clientHeight > 200 &&
        canScroll(element) &&
        /auto|scroll/.test(getComputedStyle(element).overflowY),
    );
    return [document.scrollingElement, ...panes.slice(0, 20)].filter(canScroll);
  }

  // Whether the page shows no text, or shows a loading message. Such a page gets more time.
  function isLoading() {
    if (!document.body) return true;
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    let showsText = roots.length > 1;
    while (walker.nextNode()) {
      const { data, parentElement } = walker.currentNode;
      const isPlaceholder = data.length < 80 && /^\s*(loading|please wait)/i.test(data);
      if (!isPlaceholder && (showsText || !data.trim())) continue;
      if (!parentElement.checkVisibility()) continue;
      if (isPlaceholder) return true;
      showsText = true;
    }
    return !showsText;
  }

  // Returns the text length plus the link count.
  function measureContent() {
    const getTextLength = (root) => (root.body ?? root).textContent?.length ?? 0;
    return roots.reduce(
      (sum, root) => sum + getTextLength(root) + root.querySelectorAll("a").length,
      0,
    );
  }

  // Converts `#/guide?id=setup` to `#/guide` if `setup` is the id of a heading.
  function stripHeadingAnchor(href) {
    const match = /^(.*#!?\/[^?#]*)\?\w+=([^&#]+)$/.exec(href);
    const heading = match && document.getElementById(decodeURIComponent(match[2]));
    return heading && /^H\d$/.test(heading.tagName) ? match[1] : href;
  }

  // Copies `node` into `inertDocument`, flattening shadow trees and omitting scripts and styles.
  function cloneFlatTree(node, inertDocument) {
    const isJsonLd = node.localName === "script" && /ld\+json/.test(node.type);
    const isOmitted = ["script", "style", "noscript", "template"].includes(node.localName);
    if ((isOmitted && !isJsonLd) || node.nodeType === Node.COMMENT_NODE) return "";
    const isSlot = node instanceof HTMLSlotElement;
    const clone = isSlot
      ? inertDocument.createDocumentFragment()
      : inertDocument.importNode(node, false);
    if (node.localName === "a" && node.hasAttribute("href")) {
      try {
        clone.setAttribute("href", stripHeadingAnchor(node.getAttribute("href")));
      } catch {} // The href has a malformed percent escape.
    }
    const slottedNodes = isSlot ? node.assignedNodes() : [];
    for (const child of slottedNodes.length ? slottedNodes : (node.shadowRoot ?? node).childNodes) {
      clone.append(cloneFlatTree(child, inertDocument));
    }
    return clone;
  }

  // Waits up to `ROUND_MS` for the page to be stable, and returns a `_DomState` (see tab.py).
  // `hasLoaded` means that resources have been delivered since the last call.
  async function waitUntilStable(shouldScroll, hasLoaded) {
    if (hasLoaded) recordActivity();
    if (shouldScroll) {
      for (const element of findScrollableElements()) {
        element.scrollTo({ top: element.scrollHeight, behavior: "instant" });
      }
      await waitForFrame(); // Scroll events and intersection observers fire in this frame.
      await waitForFrame();
      recordActivity();
    }
    const startTime = getTime();
    const isStable = () =>
      document.readyState === "complete" &&
      !pendingTimers.size &&
      !pendingOperationCount &&
      getTime() - lastActivityTime >= QUIET_MS &&
      !isLoading();
    do {
      const sleepStartTime = getTime();
      await sleep(QUIET_MS / 2);
      // A late wakeup means that the main thread was busy, and may have more work.
      if (getTime() - sleepStartTime > QUIET_MS) recordActivity();
    } while (!isStable() && getTime() - startTime < ROUND_MS);
    const url = stripHeadingAnchor(location.href).toWellFormed();
    return {
      isStable: isStable(),
      size: measureContent(),
      url,
      canScroll: findScrollableElements().length > 0,
    };
  }

  function serializeDocument(maxLength) {
    const inertDocument = document.implementation.createHTMLDocument();
    const root = cloneFlatTree(document.documentElement, inertDocument);
    root.removeAttribute("data-rendered");
    const markup = root.outerHTML.replace(/^<html/, '<html data-rendered=""');
    return markup.slice(0, maxLength).toWellFormed();
  }

  Object.defineProperty(window, "__webatlas", {
    value: Object.freeze({ waitUntilStable, serializeDocument }),
  });
})();
