"""The `assets` table: each file that a site's pages load, with the result of its check."""

from collections.abc import Iterator

from webatlas.core.parsing.assets import guess_asset_kind
from webatlas.core.parsing.markup import parse_media_type
from webatlas.extraction.outline import Outline
from webatlas.reports.exports.rows import AssetRow
from webatlas.storage.derived.blobs import decode_blob
from webatlas.storage.derived.links import get_parsed_body
from webatlas.storage.derived.reader import Results
from webatlas.storage.redirects import iter_redirect_chain
from webatlas.storage.repository.catalogue import Catalogue, Entry


def iter_asset_rows(
    catalogue: Catalogue, results: Results, site: str, max_referrers: float
) -> Iterator[AssetRow]:
    rows: dict[str, AssetRow] = {}
    pending_rows: list[AssetRow] = []

    def record_reference(referrer: str, url: str, kind: str, alt: str | None = None) -> None:
        if not (row := rows.get(url)):
            row = rows[url] = AssetRow(site, url, kind)
            pending_rows.append(row)
        row.count += 1
        if row.count <= max_referrers:
            row.users.append(referrer)
        if not row.alt and alt is not None:
            row.alt = alt

    for node in results.iter_nodes(site):
        if blob := get_parsed_body(results.snapshot, node.url, "outline"):
            for asset in decode_blob(blob, Outline).audit_data.assets:
                record_reference(node.url, *asset)
    for row in pending_rows:  # The loop appends the assets that style sheets reference.
        if entry := _find_final_entry(catalogue, row.url):
            visit = entry.visit
            row.status, row.outcome = entry.latest.status, entry.latest.outcome
            row.size, row.detail = visit.size or None, entry.latest.detail or None
            row.content_type = parse_media_type(visit.content_type) or None
            row.location = entry.url if entry.url != row.url else None
            for url in (visit.links or ()) if visit.check else ():
                record_reference(row.url, url, guess_asset_kind(url))
    return (rows[url] for url in sorted(rows))


def _find_final_entry(catalogue: Catalogue, url: str) -> Entry | None:
    chain = list(iter_redirect_chain(url, catalogue.get_entry, lambda entry: entry.visit.location))
    return chain[-1] if chain else None
