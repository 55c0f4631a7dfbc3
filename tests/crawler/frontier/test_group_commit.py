"""`GroupCommit` releases a report to the frontier only after its records are durable."""

import asyncio

import pytest

from webatlas.crawler.frontier.group_commit import GroupCommit
from webatlas.crawler.frontier.messages import HostRelease
from webatlas.crawler.frontier.shards import Frontier


class BlockingDisk:
    """A `make_durable` callback that blocks until `finish_flush`, or raises `error`."""

    def __init__(self):
        self.flush_count = 0
        self.error = None
        self._finished = asyncio.Semaphore(0)

    async def flush(self):
        self.flush_count += 1
        await self._finished.acquire()
        if self.error:
            raise self.error

    async def finish_flush(self):
        self._finished.release()
        await asyncio.sleep(0.01)


def create_group_commit(interval_seconds=60):
    disk, frontier, committed = BlockingDisk(), Frontier(None, "web", "epoch"), asyncio.Event()
    return GroupCommit(disk.flush, frontier, committed.set, interval_seconds), disk, frontier


async def test_reports_share_one_flush_and_are_released_after_it():
    commits, disk, frontier = create_group_commit()
    sequence_numbers = []
    for host in ("a.org", "b.org"):
        commits.add_report(HostRelease(host, 0), sequence_numbers.append)
    task = asyncio.create_task(commits.commit())
    await asyncio.sleep(0.01)
    assert (frontier.reports_added, commits.pending_count) == (0, 2)
    await disk.finish_flush()
    await task
    assert (disk.flush_count, commits.pending_count, sequence_numbers) == (1, 0, [1, 2])


async def test_report_added_during_a_flush_waits_for_the_next_flush():
    commits, disk, frontier = create_group_commit()
    commits.add_report(HostRelease("a.org", 0))
    task = asyncio.create_task(commits.commit())
    await asyncio.sleep(0.01)
    commits.add_report(HostRelease("b.org", 0))
    await disk.finish_flush()
    await task
    assert (frontier.reports_added, commits.pending_count) == (1, 1)


async def test_reports_are_not_released_when_the_flush_fails():
    commits, disk, frontier = create_group_commit()
    disk.error = OSError("disk full")
    commits.add_report(HostRelease("a.org", 0))
    await disk.finish_flush()
    with pytest.raises(OSError, match="disk full"):
        await commits.commit()
    assert frontier.reports_added == 0


async def test_request_flush_starts_a_commit_before_the_interval_ends():
    commits, disk, frontier = create_group_commit()
    task = asyncio.create_task(commits.run())
    commits.add_report(HostRelease("a.org", 0))
    await disk.finish_flush()
    assert disk.flush_count == 0
    commits.request_flush()
    await asyncio.sleep(0.01)
    assert frontier.reports_added == 1
    task.cancel()


async def test_disk_is_not_flushed_without_reports():
    commits, disk, _ = create_group_commit(interval_seconds=0.001)
    task = asyncio.create_task(commits.run())
    await asyncio.sleep(0.02)
    task.cancel()
    assert disk.flush_count == 0


@pytest.mark.parametrize("trigger", ["is_flush_due", "request_flush", "waiting_host"])
async def test_periodic_flush_is_postponed_until_it_is_due_or_needed(trigger):
    due_flags, polled, committed = [False], asyncio.Event(), asyncio.Event()

    def is_flush_due():
        polled.set()
        return due_flags[-1]

    frontier = Frontier(None, "web", "epoch")
    commits = GroupCommit(lambda: asyncio.sleep(0), frontier, committed.set, 0.001, is_flush_due)
    task = asyncio.create_task(commits.run())
    commits.add_report(HostRelease("a.org", 0))
    await polled.wait()
    assert commits.pending_count == 1
    if trigger == "is_flush_due":
        due_flags.append(True)
    elif trigger == "request_flush":
        commits.request_flush()
    else:
        commits.add_report(HostRelease("b.org", 3000))
    await asyncio.wait_for(committed.wait(), 30)
    task.cancel()
