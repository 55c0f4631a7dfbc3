"""Runs the tasks of a build or an export: in this process, in local ones, or on Dask."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from webatlas.core.errors import UsageError, WebatlasError, create_missing_extra_error
from webatlas.core.utils.cpu_count import count_usable_cores

_QUEUED_PER_WORKER = 4


@dataclass
class WorkerPool:
    """Runs tasks on `count` workers. The executor factory receives the `is_large` flag of `map`."""

    count: int
    create_executor: Callable[[bool], AbstractContextManager[Executor]]
    is_remote: bool = False
    has_data_access: bool = True

    def get_data_pool(self) -> WorkerPool:
        """Return the pool for tasks that read or write the data directory."""
        return self if self.has_data_access else create_local_pool(None)

    def map[T, R](
        self, function: Callable[[T], R], tasks: Iterable[T], is_large: bool = False
    ) -> Iterator[R]:
        """Yield the results in order, consuming `tasks` lazily.

        A single task runs in this process unless `is_large`: only an exit frees all its memory.
        """
        tasks = iter(tasks)
        first_tasks = list(islice(tasks, 2))
        if not self.is_remote and (self.count == 1 or (len(first_tasks) < 2 and not is_large)):
            yield from map(function, chain(first_tasks, tasks))
            return
        pending: deque[Future[R]] = deque()
        with self.create_executor(is_large) as executor:
            for task in chain(first_tasks, tasks):
                pending.append(executor.submit(function, task))
                if len(pending) >= self.count * _QUEUED_PER_WORKER:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


@contextmanager
def reduce_garbage_collection() -> Iterator[None]:
    """Raise the GC thresholds, also for forked workers. A build has many objects but few cycles."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 20, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def create_local_pool(worker_count: int | None) -> WorkerPool:
    """Return a pool of local processes. `worker_count` defaults to the usable core count."""
    if worker_count is None:
        worker_count = count_usable_cores()
    if worker_count < 1:
        raise UsageError("there must be at least one worker")
    return WorkerPool(worker_count, partial(_open_process_pool, worker_count))


@contextmanager
def _open_process_pool(worker_count: int, is_large: bool) -> Iterator[Executor]:
    # Forked workers import nothing again, and a caller's script needs no `__main__` guard.
    with ProcessPoolExecutor(
        worker_count, multiprocessing.get_context("fork"), _initialize_worker
    ) as pool:
        try:
            yield pool
        except BrokenExecutor as error:
            raise WebatlasError(
                "a worker process died, perhaps for lack of memory: try fewer --workers"
            ) from error
        except BaseException:
            # Ctrl-C should not wait for a large site. Small tasks are not killed, because their
            # results may be long, and a partially sent result would hang the pool.
            if is_large:
                pool.kill_workers()
            pool.shutdown(cancel_futures=True)
            raise


@contextmanager
def open_dask_pool(address: str, results_directory: Path) -> Iterator[WorkerPool]:
    """Connect to the Dask scheduler at `address`, and test access to `results_directory`."""
    try:
        from distributed import Client, KilledWorker
        from distributed.comm.addressing import get_address_host_port
    except ImportError as error:
        raise create_missing_extra_error("--dask", "dask") from error
    try:
        get_address_host_port(address)  # A client with a malformed address hangs on deletion.
        client: Any = Client(address, timeout=15, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise WebatlasError(f"cannot reach the Dask scheduler at {address}: {error}") from error
    with client:
        _check_cluster(client)
        with NamedTemporaryFile(dir=results_directory) as probe:
            has_data_access = all(client.run(os.path.exists, probe.name).values())
        try:
            worker_count = sum(client.nthreads().values())
            yield WorkerPool(
                worker_count, lambda _: client.get_executor(pure=False), True, has_data_access
            )
        except KilledWorker as error:
            raise WebatlasError("Dask workers died repeatedly, possibly out of memory") from error


def _check_cluster(client: Any) -> None:
    from importlib.metadata import version

    releases = client.run(version, "webatlas", on_error="return")
    if not releases:
        raise WebatlasError(f"the Dask cluster at {client.scheduler.address} has no workers")
    for worker, release in releases.items():
        if release != version("webatlas"):
            raise WebatlasError(f"Dask worker {worker} needs webatlas {version('webatlas')}")


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Exit when the parent does. An orphaned worker would never release its file locks."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
