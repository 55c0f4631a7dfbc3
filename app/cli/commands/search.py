"""The `search` and `serve` commands."""

import argparse
import os
import sys
from itertools import groupby
from typing import TYPE_CHECKING

from webatlas.app.cli.commands.options import Subparsers, add_command
from webatlas.core.errors import WebatlasError
from webatlas.core.utils.sanitize import sanitize_text

if TYPE_CHECKING:
    from webatlas.search import Answer, Hit, Keyword

_QUERY_HELP = (
    'words, "a phrase", OR, NOT or -word, brackets, site:HOST, tld:edu, type:pdf, lang:de '
    "and under:URL; put the whole query in quotes if it has a -word"
)


def register_commands(commands: Subparsers) -> None:
    search = add_command(commands, "search", "search the stored pages", _run_search)
    search.add_argument("query", nargs="+", metavar="QUERY", help=_QUERY_HELP)
    search.add_argument("--json", action="store_true", help="one object per hit, best first")
    search.add_argument("--limit", type=int, default=10, metavar="N", help="hits (default: 10)")
    search.add_argument("--offset", type=int, default=0, metavar="N", help="hits to skip")
    search.add_argument("--duplicates", action="store_true", help="do not collapse duplicate pages")
    filter_group = search.add_mutually_exclusive_group()
    filter_group.add_argument("--cluster", metavar="TLD", help="only this cluster")
    filter_group.add_argument(
        "--keyword", action="store_true", help="list a keyword's clusters, pages and frequencies"
    )
    serve = add_command(
        commands, "serve", "serve the web app and its JSON API", _run_serve, is_live=True
    )
    serve.add_argument("--port", type=int, default=8080, metavar="N", help="(default: 8080)")
    serve.add_argument("--host", default="127.0.0.1", help="bind address (default: 127.0.0.1)")
    serve.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="accept this Host header too, besides localhost and IP addresses",
    )


def _run_search(args: argparse.Namespace) -> None:
    import msgspec

    from webatlas.app.api import Atlas

    query = " ".join(args.query)
    with Atlas(args.data) as atlas:
        if args.keyword:
            keyword = atlas.keyword(query, args.limit, args.offset)
            print(msgspec.json.encode(keyword).decode() if args.json else _format_keyword(keyword))
            return
        result = atlas.search(
            query, args.limit, args.offset, args.cluster, duplicates=args.duplicates
        )
    if args.json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(result.hits))
    else:
        for site, hits in groupby(result.hits, lambda hit: hit.site):
            print(_apply_style(sanitize_text(site), "1"), *map(_format_hit, hits), sep="\n")
    sys.stdout.flush()
    print(_format_summary(result, args.offset), file=sys.stderr)


def _run_serve(args: argparse.Namespace) -> None:
    from webatlas.app.server.app import create_app, create_listener, serve_app
    from webatlas.storage.repository.data_directory import DataDirectory

    app = create_app(args.data, args.redis, args.name, [args.host, *args.allow_host])
    with create_listener(args.host, args.port) as listener:
        host = f"[{args.host}]" if ":" in args.host else args.host
        port = listener.getsockname()[1]
        print(f"Serving {args.data} at http://{host}:{port}/ (Ctrl-C stops)", file=sys.stderr)
        try:
            DataDirectory.open(args.data)
        except WebatlasError as error:  # Not fatal: a crawl may create the directory later.
            print(f"webatlas: {sanitize_text(str(error))}", file=sys.stderr)
        serve_app(app, listener)


def _apply_style(text: str, code: str) -> str:
    use_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{code}m{text}\x1b[0m" if use_color else text


def _format_hit(hit: Hit) -> str:
    snippet = sanitize_text(hit.snippet)
    for start, end in reversed(hit.highlights):
        snippet = snippet[:start] + _apply_style(snippet[start:end], "1;33") + snippet[end:]
    lines = [
        _apply_style(sanitize_text(hit.title or hit.url), "1;36"),
        _apply_style(sanitize_text(hit.url), "2"),
    ]
    if hit.path:
        lines.append(
            _apply_style("in " + " › ".join(sanitize_text(part.label) for part in hit.path), "2")
        )
    return "".join(f"  {line}\n" for line in (*lines, snippet) if line)


def _format_summary(result: Answer, offset: int) -> str:
    lines = ["No page has all of the words; these have most of them."] if result.partial else []
    if result.total:
        counts = ", ".join(f"{name} {n:,}" for name, n in list(result.clusters.items())[:8])
        paging_hint = f" For more, add --offset {offset + len(result.hits)}." if result.more else ""
        lines.append(f"Matching pages: {result.total:,} ({counts}).{paging_hint}")
        if result.hits and not result.more and offset + len(result.hits) < result.total:
            lines.append("To include duplicate pages, add --duplicates.")
    else:
        lines.append("No page matches.")
    if result.excluded:
        words = sanitize_text(", ".join(result.excluded))
        lines.append(f"Excluded: pages with {words}. Use quotes to search for NOT or a -word.")
    if result.suggestion:
        lines.append(f"Did you mean: {sanitize_text(result.suggestion)}")
    return "\n".join(lines)


def _format_keyword(keyword: Keyword) -> str:
    lines = [f"Pages with {sanitize_text(keyword.keyword)}: {keyword.total:,}"]
    if keyword.documents:
        lines += ["", "    Pages  Cluster"]
        lines += [f"{pages:>9,}  {cluster}" for cluster, pages in keyword.clusters.items()]
        lines += ["", "Frequency  Page"]
        lines += [f"{page.frequency:>9,}  {sanitize_text(page.url)}" for page in keyword.documents]
    return "\n".join(lines)
