"""Tests the `.warc.gz` export with warcio."""

import subprocess
import sys

from warcio.archiveiterator import ArchiveIterator

from tests.support.corpus import ORIGIN
from tests.support.stored import make_outcome, make_page, store_run
from webatlas.core.models.outcomes import Outcome
from webatlas.reports.exports.warc import write_warc
from webatlas.storage.repository.catalogue import Catalogue


def test_warcio_validates_current_pages_and_redirects(tmp_path):
    store_run(tmp_path, [make_page(ORIGIN + "/", "old"), make_page(ORIGIN + "/gone", "gone")])
    second_run = [
        make_page(ORIGIN + "/", "new"),
        make_page(ORIGIN + "/copy", "new"),
        make_page(ORIGIN + "/empty", ""),
        make_outcome(ORIGIN + "/gone", Outcome.ERROR, status=404),
        make_outcome(ORIGIN + "/moved", Outcome.REDIRECT, status=301, location=ORIGIN + "/"),
    ]
    target = tmp_path / "pages.warc.gz"
    with Catalogue(store_run(tmp_path, second_run)) as catalogue, target.open("wb") as file:
        assert write_warc(catalogue, file) == 4
    check_command = [sys.executable, "-m", "warcio.cli", "check", "-v", target]
    assert subprocess.check_output(check_command).count(b"digest pass") == 3
    with target.open("rb") as file:
        content_by_path = {
            record.rec_headers["WARC-Target-URI"].removeprefix(ORIGIN): (
                record.http_headers["Location"] or record.content_stream().read()
            )
            for record in ArchiveIterator(file)
            if record.rec_type == "response"
        }
    assert content_by_path == {"/": b"new", "/copy": b"new", "/empty": b"", "/moved": ORIGIN + "/"}
