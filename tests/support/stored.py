"""Writes crawl records directly to a data directory, for tests of the code that reads one."""

import hashlib
import itertools
import re
import time

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.visit import Run, Visit
from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.urls import get_host
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.records import Record
from webatlas.storage.repository.segments import SegmentWriter

_clock = itertools.count(int(time.time() * 1000))


def make_page(url, body, content_type="text/html; charset=utf-8", outcome=Outcome.STORED, **fields):
    body = body.encode() if isinstance(body, str) else body
    title = re.search(rb"<title>(.*?)</title>", body)
    fields.setdefault("title", title[1].decode(errors="replace") if title else "")
    digest = hashlib.sha1(body).hexdigest()
    visit = Visit(
        url,
        Outcome(outcome),
        status=200,
        content_type=content_type,
        size=len(body),
        digest=digest,
        **fields,
    )
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
    return Record(visit, head.encode(), body)


def make_outcome(url, outcome_name, **fields):
    return Record(Visit(url, Outcome(outcome_name), **fields))


def store_run(path, records, seeds=(), refresh="", finished=False):
    """Append one run to the data directory `path`. A host's repeated body becomes a revisit."""
    data_directory = DataDirectory.create(path)
    run = Run(next(_clock), "web", refresh, seeds=list(seeds), finished=finished)
    writers, bodies = {}, set()
    for record in records:
        visit = record.visit
        visit.run, visit.time = run.id, next(_clock) / 1000
        host = get_host(visit.url)
        if (host, visit.digest) in bodies:
            record.body = None
        bodies.add((host, visit.digest))
        tld = get_cluster(host)
        if (key := (visit.cluster or tld, tld)) not in writers:
            writers[key] = SegmentWriter(data_directory, *key)
            writers[key].append(run)
        writers[key].append(record)
    for writer in writers.values():
        writer.write(writer.drain_buffer())
        writer.close()
    return data_directory
