"""Text extraction from PDF, Office and plain text files."""

import io
import multiprocessing
import random
import zipfile
import zlib

import pytest

from webatlas.core.parsing.documents.reader import DocumentReader
from webatlas.extraction.content.reader import extract_markdown, read_content

OOXML = "http://schemas.openxmlformats.org"
ODF = "urn:oasis:names:tc:opendocument:xmlns"
DC = 'xmlns:dc="http://purl.org/dc/elements/1.1/"'


def make_pdf(text="Annual report", title="", repeat=1):
    stream = zlib.compress(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET\n".encode() * repeat, 1)
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R"
        b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>",
        b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (len(stream), stream),
        f"<</Title({title})/Author(Finance)/Keywords(money; plans)>>".encode(),
    ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % pair for pair in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R/Info 5 0 R>>\n%%EOF"


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def make_ooxml(main, files):
    kind = f"{OOXML}/officeDocument/2006/relationships/officeDocument"
    relations = (
        f'<Relationships xmlns="{OOXML}/package/2006/relationships">'
        f'<Relationship Id="r1" Type="{kind}" Target="{main}"/></Relationships>'
    )
    core = f"<coreProperties {DC}><dc:title>Budget</dc:title></coreProperties>"
    return make_zip({"_rels/.rels": relations, "docProps/core.xml": core, **files})


def make_odf(kind, body):
    namespaces = " ".join(
        f'xmlns:{name}="{ODF}:{name}:1.0"' for name in ("office", "text", "table")
    )
    return make_zip(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "meta.xml": f"<meta {DC}><dc:title>Budget</dc:title></meta>",
            "content.xml": f"<office:document-content {namespaces}><office:body>"
            f"<office:{kind}>{body}</office:{kind}></office:body></office:document-content>",
        }
    )


WORD = (
    f'<w:document xmlns:w="{OOXML}/wordprocessingml/2006/main"><w:body>'
    "<w:p><w:r><w:t>Rent is due</w:t></w:r></w:p></w:body></w:document>"
)
PARAGRAPH = "<text:p>Rent is due</text:p>"
OFFICE = {
    "docx": make_ooxml("word/document.xml", {"word/document.xml": WORD}),
    "odt": make_odf("text", PARAGRAPH),
    "ods": make_odf(
        "spreadsheet",
        f"<table:table><table:table-row><table:table-cell>{PARAGRAPH}"
        "</table:table-cell></table:table-row></table:table>",
    ),
}


def test_pdf_text_and_metadata_are_extracted():
    content = read_content(make_pdf(title="Budget"), "application/pdf")
    assert (content.title, content.text, content.error) == ("Budget", "Annual report", "")
    assert (content.author, content.keywords) == ("Finance", ["money", "plans"])
    assert read_content(make_pdf(), "application/pdf").title == "Annual report"
    assert extract_markdown(make_pdf("a *b*"), "application/pdf", "http://a.edu/") == "a \\*b\\*"


@pytest.mark.parametrize("kind", OFFICE)
def test_office_files_are_read_despite_wrong_content_type(kind):
    content = read_content(OFFICE[kind], "application/msword")
    assert (content.title, content.text, content.error) == ("Budget", "Rent is due", "")
    assert "Rent is due" in extract_markdown(OFFICE[kind], "application/msword", "http://a.edu/")


def test_plain_text_markdown_and_rtf_are_read():
    content = read_content("\nCafé rules\r\nNo dogs".encode("latin-1"), "text/plain;charset=latin1")
    assert (content.title, content.text) == ("Café rules", "Café rules\nNo dogs")
    assert read_content(b"intro\n# Rules\ntext", "text/markdown").title == "Rules"
    assert read_content(rb"{\rtf1\ansi Rent is due\par}", "text/rtf").text == "Rent is due"
    assert read_content(b"\x7fELF\0\0\0", "text/plain").error


def test_corrupted_files_return_error_or_text_without_raising():
    rng = random.Random(1)
    for valid_body in (make_pdf(), *OFFICE.values()):
        for _ in range(15):
            start = rng.randrange(len(valid_body))
            corrupted_body = (
                valid_body[:start]
                + rng.randbytes(8)
                + valid_body[start + rng.choice([8, 10_000]) :]
            )
            content = read_content(corrupted_body, "application/pdf")
            assert content.error or content.text
    assert len({read_content(body, "application/pdf").fingerprint for body in (b"1", b"2")}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"cpu_seconds": 0.2}, {"memory_bytes": 120 << 20}])
def test_reader_recovers_after_document_exceeds_limit(limit):
    reader = DocumentReader(**limit)
    assert "took over" in reader.read(make_pdf(repeat=1_000_000)).error
    assert reader.read(make_pdf()).text == "Annual report"
    reader.close()


def extract_title(body):
    return read_content(body, "application/pdf").title


@pytest.mark.slow
def test_daemonic_workers_read_documents():
    assert extract_title(make_pdf("parent")) == "parent"
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(extract_title, [make_pdf("one"), make_pdf("two")]) == ["one", "two"]
