"""Runs a build: each layer of the results in order, then the search index and the maps."""

from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from webatlas.app.operations.build.audit import write_audit
from webatlas.app.operations.build.indexing import GroupEdit, load_remote_target, update_index
from webatlas.app.operations.build.overview import write_overview
from webatlas.app.operations.build.plan import BuildPlan
from webatlas.core.errors import UsageError
from webatlas.core.models.rows import Site
from webatlas.core.utils.workers import create_local_pool, open_dask_pool, reduce_garbage_collection
from webatlas.mapper.stages.catalogue_scan import PARSER_VERSION, CatalogueScan
from webatlas.mapper.stages.duplicates import write_duplicates
from webatlas.mapper.stages.hosts import write_host
from webatlas.mapper.stages.ranks import write_ranks
from webatlas.mapper.stages.stages import ProgressCallback, StageRunner
from webatlas.mapper.stages.trees import write_tree
from webatlas.mapper.tree import TREE_METHODS, TREE_VERSION
from webatlas.mapper.tree.corrections import CORRECTIONS_FILE, read_corrections
from webatlas.reports.compare import COMPARISON_FILENAME
from webatlas.reports.maps.writer import write_maps
from webatlas.storage.build_settings import BuildSettings
from webatlas.storage.derived.audits import AUDITS
from webatlas.storage.derived.blobs import compute_input_hash
from webatlas.storage.derived.duplicates import DUPLICATES
from webatlas.storage.derived.links import BASE_LINKS, LINKS
from webatlas.storage.derived.manifest import BuildMetadata
from webatlas.storage.derived.ranks import RANKS
from webatlas.storage.derived.reader import Results
from webatlas.storage.derived.snapshot import (
    Snapshot,
    acquire_build_lock,
    delete_unused_files,
    get_results_directory,
)
from webatlas.storage.derived.trees import TREES
from webatlas.storage.repository.data_directory import DataDirectory


@dataclass
class BuildReport:
    """The totals after a build, and the amount of work that the build did."""

    map: Path
    pages: int = 0  # Pages in site trees.
    sites: int = 0
    sources: int = 0
    # The next three fields count only the work of this build.
    pages_read: int = 0
    sites_mapped: int = 0
    pages_indexed: int = 0
    # URLs whose parent correction could not be applied.
    unapplied_corrections: list[str] = field(default_factory=list)


@reduce_garbage_collection()
def run_build(
    data_directory: DataDirectory,
    method: str | None = None,
    workers: int | None = None,
    dask: str | None = None,
    progress: ProgressCallback | None = None,
    purge: bool = False,
    index: str | None = None,
) -> BuildReport:
    """Update all derived data from the stored pages.

    `method` (the tree method) and `index` (an OpenSearch index URL, or "" for the embedded index)
    are saved in `BuildSettings` for later builds.
    Jobs run in `workers` processes (default: one per core), or on the Dask cluster whose scheduler
    address is `dask`. If `purge` is true, outdated parts are removed from every file.
    """
    settings = BuildSettings.load(data_directory)
    if (selected_method := settings.method if method is None else method) not in TREE_METHODS:
        raise UsageError(
            f"there is no tree method {selected_method!r}: choose from {', '.join(TREE_METHODS)}"
        )
    if selected_method != settings.method:
        settings.method = selected_method
        settings.save(data_directory)
    progress = progress or (lambda *_: None)
    results_directory = get_results_directory(data_directory)
    report = BuildReport(data_directory.maps / "index.html")
    with (
        acquire_build_lock(results_directory, lambda: progress("Waiting for another build", 0, 1)),
        open_dask_pool(dask, results_directory)
        if dask
        else nullcontext(create_local_pool(workers)) as pool,
    ):
        index_url = settings.index if index is None else index
        # Read before the scan, so that the index never claims pages that this build lacks.
        remote_target = load_remote_target(data_directory, index_url)
        corrections = read_corrections(data_directory.path / CORRECTIONS_FILE)
        build_metadata = BuildMetadata(
            data_directory.compute_version(),
            compute_input_hash(_compute_tree_version(settings), [*corrections.items()]),
        )
        edits: dict[str, GroupEdit] = {}
        with closing(Snapshot.open_current(results_directory)) as previous:
            previous_metadata = previous.manifest.get_build_metadata()
            if (previous_metadata.segments, previous_metadata.method) != (
                build_metadata.segments,
                build_metadata.method,
            ):
                with closing(Snapshot.create_draft(results_directory)) as draft:
                    runner = StageRunner(draft, previous, pool, progress, purge)
                    edits = _build_layers(
                        data_directory, runner, settings, corrections, build_metadata, report
                    )
                    draft.publish()
        delete_unused_files(results_directory)  # Frees disk space before indexing.
        with Results(data_directory) as results:
            report.pages_indexed = update_index(results, edits, pool, progress, remote_target)
            if index_url != settings.index:  # Saved only after indexing with it has succeeded.
                replace(settings, index=index_url).save(data_directory)
            report.unapplied_corrections = [
                url
                for url, parent in corrections.items()
                if not ((node := results.node(url)) and node.parent)
                or node.parent != results.resolve(parent)
            ]
            progress("Drawing maps", 0, 1)
            write_maps(data_directory, results)
            if purge:
                (data_directory.maps / COMPARISON_FILENAME).unlink(missing_ok=True)
            for source in results.iter_sources():
                report.sources += 1
                report.sites += source.sites
                report.pages += source.pages
    return report


def _compute_tree_version(settings: BuildSettings) -> str:
    """Return a hash of the inputs that all site trees share: settings and code versions."""
    return compute_input_hash(replace(settings, index=""), TREE_VERSION, PARSER_VERSION)


def _build_layers(
    data_directory: DataDirectory,
    runner: StageRunner,
    settings: BuildSettings,
    corrections: dict[str, str],
    build_metadata: BuildMetadata,
    report: BuildReport,
) -> dict[str, GroupEdit]:
    """Write all layers to the draft. Return the host groups in which only a few bodies changed."""
    draft = runner.draft
    scan = CatalogueScan(data_directory, runner, settings)
    report.pages_read = scan.parsed_body_count
    draft.manifest.set_build_metadata(build_metadata._replace(run=scan.last_run))
    runner.run_stage(LINKS, "Linking", write_host, list(scan.jobs.values()))
    plan = BuildPlan(draft, scan.jobs, scan.seeds)
    for host, summary in plan.hosts.items():
        if summary.base_pack:
            runner.add_pack(
                BASE_LINKS, summary.base_pack, scan.jobs[host].weight, [scan.jobs[host]]
            )
    groups = list(
        plan.iter_duplicate_jobs(settings.method, _compute_tree_version(settings), corrections)
    )
    runner.run_stage(DUPLICATES, "Finding duplicates", write_duplicates, groups)
    groups = list(plan.iter_tree_jobs(draft, groups, _compute_tree_version(settings)))
    rebuilt_groups = runner.run_stage(TREES, "Mapping sites", write_tree, groups)
    sites = {group: draft.load_summary(TREES, group, list[Site]) for group in plan.groups}
    report.sites_mapped = sum(len(sites[group]) for group in rebuilt_groups)
    jobs = list(plan.iter_rank_jobs(site for group_sites in sites.values() for site in group_sites))
    runner.run_stage(RANKS, "Ranking", write_ranks, jobs)
    runner.run_stage(AUDITS, "Auditing", write_audit, list(plan.iter_audit_jobs(scan.checks)))
    write_overview(draft, plan, sites)
    return dict(_iter_group_edits(runner, plan, scan.edited_urls))


def _iter_group_edits(
    runner: StageRunner, plan: BuildPlan, edited_urls: dict[str, list[str]]
) -> Iterator[tuple[str, GroupEdit]]:
    previous_groups = {group.key: group for group in runner.previous.manifest.list_groups()}
    for group in runner.draft.manifest.list_groups():
        previous_group, hosts = previous_groups.get(group.key), plan.groups[group.key]
        if (
            previous_group
            and previous_group.structure_hash == group.structure_hash
            and all(h in edited_urls for h in hosts)
        ):
            yield (
                group.key,
                GroupEdit(
                    previous_group.search_hash, [url for h in hosts for url in edited_urls[h]]
                ),
            )
