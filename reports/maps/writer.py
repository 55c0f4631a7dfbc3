"""Writes `DATA/maps/`: static site maps that a browser opens directly from disk.

`index.html` contains the code and the site list. `sites/` has one script per site and one for the
crawl. Their names are hashes of their inputs, so the previous maps stay valid until `index.html` is
replaced.
"""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from string import Template

import msgspec

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.rows import Site, Source
from webatlas.core.parsing.urls import get_origin
from webatlas.storage.derived.reader import Results
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory, replace_atomically

SHARED_ASSETS_DIRECTORY = Path(__file__).with_name("shared")  # Also used by the web app.
MAX_FINDINGS = 5000  # Per site and kind.
MAX_LINKING_PAGES = 500  # Per finding.
_SEED_FIELDS = ("seed", "verdict", "detail", "pages")
_FORMAT_VERSION = 3


class SiteIndex(msgspec.Struct):
    """All sources and sites of a build."""

    sources: list[Source]  # By descending rank.
    sites: list[Site]  # By descending size.


def build_site_index(results: Results) -> SiteIndex:
    return SiteIndex(list(results.iter_sources()), list(results.iter_sites()))


def read_scripts(script_directory: Path) -> str:
    """Concatenate the `.js` files in `script_directory`, in filename order."""
    return "\n".join(path.read_text("utf-8") for path in sorted(script_directory.glob("*.js")))


def write_maps(data_directory: DataDirectory, results: Results) -> Path:
    """Write the changed sites and return the path of `index.html`. Not safe for concurrent use."""
    sites_directory = data_directory.maps / "sites"
    sites_directory.mkdir(parents=True, exist_ok=True)
    site_index = build_site_index(results)
    filenames = [_compute_filename(site.url, site.stamp) for site in site_index.sites]
    crawl_filename = _compute_filename(
        "crawl", results.snapshot.manifest.get_build_metadata().segments
    )
    scripts = {crawl_filename: _generate_crawl_script(results.data_directory)}
    for site, name in zip(site_index.sites, filenames, strict=True):
        scripts[name] = _generate_site_script(results, site)
    existing_names = {path.name for path in sites_directory.iterdir() if path.stat().st_size}
    for name, script in scripts.items():
        if name not in existing_names:
            # No fsync, which is slow for thousands of sites. The next build rewrites an empty file.
            temporary_path = sites_directory / f"{name}.draft"
            with temporary_path.open("wb") as file:
                file.writelines(script)
            temporary_path.replace(sites_directory / name)
    page = Template(SHARED_ASSETS_DIRECTORY.with_name("index.html").read_text("utf-8")).substitute(
        style=(SHARED_ASSETS_DIRECTORY / "style.css").read_text("utf-8"),
        script=read_scripts(SHARED_ASSETS_DIRECTORY)
        + SHARED_ASSETS_DIRECTORY.with_name("offline.js").read_text("utf-8"),
        # Crawled text must not close the enclosing <script>.
        data=msgspec.json.encode([site_index, filenames, crawl_filename])
        .decode()
        .replace("<", "\\u003c"),
    )
    index_path = data_directory.maps / "index.html"
    with replace_atomically(index_path) as temporary_path:
        temporary_path.write_text(page, "utf-8")
    for stale_path in {*sites_directory.iterdir(), *data_directory.maps.glob(".*.draft")} - {
        sites_directory / n for n in scripts
    }:
        stale_path.unlink()
    return index_path


def _compute_filename(subject: str, input_hash: str) -> str:
    state = msgspec.msgpack.encode([_FORMAT_VERSION, subject, input_hash])
    return blake2b(state, digest_size=10).hexdigest() + ".js"


def _generate_crawl_script(data_directory: DataDirectory) -> Iterator[bytes]:
    """Yield a script with the seeds' verdicts, incomplete ones first, and the rendered URLs."""
    # Slow to import, and often not needed.
    from webatlas.reports.seeds.verdicts import iter_seed_rows

    with Catalogue(data_directory) as catalogue:
        rows = list(iter_seed_rows(catalogue, reads_pages=False))
        rendered_urls = [
            url
            for partition in catalogue.iter_partitions()
            for url in partition.list_rendered_urls()
        ]
    rows.sort(key=lambda row: row.verdict == "complete")
    # Omit the seed file's other columns, because the maps are meant to be shared.
    seeds = [{name: getattr(row, name) for name in _SEED_FIELDS} for row in rows]
    yield b"loaded(%s)\n" % msgspec.json.encode({"seeds": seeds, "rendered": rendered_urls})


def _generate_site_script(results: Results, site: Site) -> Iterator[bytes]:
    """Yield the site's data as a script, because a `file:` page cannot fetch JSON."""
    encode = msgspec.json.encode
    origin = get_origin(site.url) + "/"
    reasons: dict[str, int] = {}
    yield b'loaded({"rows":[\n'
    for node in results.iter_nodes(site.url):
        address = "/" + node.url[len(origin) :] if node.url.startswith(origin) else node.url
        reason = reasons.setdefault(node.evidence, len(reasons))
        columns = node.size, node.children, reason, round(node.confidence, 2), node.clicks
        outcome = "" if node.outcome == Outcome.STORED else node.outcome
        yield encode((address, node.label, *columns, node.inlinks, outcome)) + b",\n"
    audit = {
        kind: list(
            islice(results.iter_findings_with_rows(site.url, kind, MAX_LINKING_PAGES), MAX_FINDINGS)
        )
        for kind in site.findings
    }
    yield b'],"reasons":%s,"audit":%s})\n' % (encode(list(reasons)), encode(audit))
