"""Builds one layer of the results, rebuilding only the parts whose inputs changed.

A part is the rows for one host, host group or source. A pack is a file with some parts.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from webatlas.core.utils.batching import batch_by_size
from webatlas.core.utils.workers import WorkerPool
from webatlas.storage.derived.packs import Layer, PackWriter
from webatlas.storage.derived.snapshot import Snapshot

type ProgressCallback = Callable[[str, int, int], None]
"""Receives the name of a step, the completed amount and the total amount."""

# Many small sites share a pack and a task. These are its bounds, in URLs.
_MIN_BATCH_WEIGHT = 300
_MAX_BATCH_WEIGHT = 20_000


class Job[T](NamedTuple):
    """The work of building one part."""

    key: str
    input_hash: str  # hash of all inputs of the part
    weight: int  # approximate URL count
    input: T  # the handler's input, in addition to the earlier layers


class JobContext(NamedTuple):
    """The snapshots that a job reads, and the pack that it writes."""

    draft: Snapshot  # the current build, with the earlier layers
    previous: Snapshot
    pack: PackWriter


type JobHandler[T] = Callable[[JobContext, Job[T]], object]
"""Writes one part into the pack, and returns its summary for the build's coordinator."""


@dataclass
class StageRunner:
    """Runs the jobs of each layer on the workers, and adds the resulting packs to `draft`."""

    draft: Snapshot
    previous: Snapshot
    workers: WorkerPool
    progress: ProgressCallback
    purge: bool = False  # leave no stale part in any pack

    def is_current[T](self, layer: Layer, job: Job[T]) -> bool:
        return self.previous.manifest.get_part_hash(layer, job.key) == job.input_hash

    def run_stage[T](
        self, layer: Layer, stage_name: str, handler: JobHandler[T], jobs: list[Job[T]]
    ) -> list[str]:
        """Add a layer to the draft. Return the keys of the parts that changed."""
        changed_jobs = [job for job in jobs if not self.is_current(layer, job)]
        jobs_to_copy = self._reuse_packs(
            layer, [job for job in jobs if self.is_current(layer, job)]
        )
        tasks: list[tuple[JobHandler[Any], list[Job[Any]]]] = [
            (handler, batch) for batch in self._iter_batches(changed_jobs)
        ]
        # A copy needs only the key, so the job's input is not sent to a worker.
        copy_jobs = [Job(job.key, job.input_hash, job.weight, None) for job in jobs_to_copy]
        tasks += [(_copy_part, batch) for batch in self._iter_batches(copy_jobs)]
        write_pack = partial(
            _write_pack, self.draft.directory, self.draft.name, self.previous.name, layer
        )
        done_weight, total_weight = 0, sum(job.weight for job in changed_jobs + jobs_to_copy)
        self.draft.manifest.commit()
        self.progress(stage_name, done_weight, total_weight)
        packs = []
        pack_names = self.workers.get_data_pool().map(
            write_pack, tasks, is_large=total_weight > _MAX_BATCH_WEIGHT
        )
        for (_, batch), pack_name in zip(tasks, pack_names, strict=True):
            packs.append((pack_name, batch))
            done_weight += sum(job.weight for job in batch)
            self.progress(stage_name, done_weight, total_weight)
        for pack_name, batch in packs:  # Deferred, because the workers read the draft.
            self.add_pack(layer, pack_name, sum(job.weight for job in batch), batch)
        return [job.key for job in changed_jobs]

    def _reuse_packs[T](self, layer: Layer, jobs: list[Job[T]]) -> list[Job[T]]:
        """Reuse the packs of unchanged parts. Return the parts to copy out of mostly stale ones."""
        jobs_by_pack: dict[str, list[Job[T]]] = {}
        live_weights: Counter[str] = Counter()
        for job in jobs:
            pack_name = self.previous.manifest.get_pack_name(layer, job.key)
            jobs_by_pack.setdefault(pack_name, []).append(job)
            live_weights[pack_name] += job.weight
        jobs_to_copy = []
        for pack_name, pack_jobs in jobs_by_pack.items():
            weight = self.previous.manifest.get_pack_weight(pack_name)
            if live_weights[pack_name] < (weight if self.purge else weight / 2):
                jobs_to_copy += pack_jobs
            else:
                self.add_pack(layer, pack_name, weight, pack_jobs)
        return jobs_to_copy

    def add_pack[T](self, layer: Layer, pack_name: str, weight: int, jobs: list[Job[T]]) -> None:
        size = (self.draft.directory / pack_name).stat().st_size
        input_hashes = ((job.key, job.input_hash) for job in jobs)
        self.draft.manifest.add_pack(layer, pack_name, weight, size, input_hashes)

    def _iter_batches[T](self, jobs: list[Job[T]]) -> Iterator[list[Job[T]]]:
        target_weight = sum(job.weight for job in jobs) // (4 * self.workers.get_data_pool().count)
        batch_limit = min(max(target_weight, _MIN_BATCH_WEIGHT), _MAX_BATCH_WEIGHT)
        # Large jobs run first, one per batch, so that none delays the end of the stage.
        large_jobs = sorted(
            (job for job in jobs if job.weight >= batch_limit), key=lambda job: -job.weight
        )
        yield from ([job] for job in large_jobs)
        small = (job for job in jobs if job.weight < batch_limit)
        yield from batch_by_size(small, lambda job: job.weight, batch_limit)


def _write_pack[T](
    results_directory: Path,
    draft_name: str,
    previous_name: str,
    layer: Layer,
    task: tuple[JobHandler[T], list[Job[T]]],
) -> str:
    handler, jobs = task
    with (
        closing(PackWriter(results_directory, layer)) as pack,
        closing(Snapshot(results_directory, draft_name)) as draft_snapshot,
        closing(Snapshot(results_directory, previous_name)) as previous_snapshot,
    ):
        for job in jobs:
            if (
                summary := handler(JobContext(draft_snapshot, previous_snapshot, pack), job)
            ) is not None:
                pack.add_summary(job.key, summary)
        pack.commit()
    return pack.name


def _copy_part(context: JobContext, job: Job[None]) -> None:
    context.previous.copy_part(job.key, context.pack)
