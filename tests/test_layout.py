"""The dependency order of the packages, and the names that `webatlas` exports."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

import webatlas

ROOT = Path(__file__).parents[1]
# A package imports only from later layers. Packages in one set do not import each other.
LAYERS = [
    {"app"},
    {"reports"},
    {"pipelines"},
    {"crawler", "mapper", "search"},
    {"storage"},
    {"extraction"},
    {"core"},
]
PACKAGES = set().union(*LAYERS)


@pytest.fixture(scope="module")
def import_graph():
    """Includes imports inside functions and under `TYPE_CHECKING`."""
    return grimp.build_graph("webatlas", cache_dir=None)


def get_package(module):
    return [*module.split("."), None][1]


def iter_imports(graph):
    for importer in graph.modules:
        for imported in graph.find_modules_directly_imported_by(importer):
            yield importer, imported


def test_each_top_level_package_is_linked_and_has_a_layer(import_graph):
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"tests"} == PACKAGES
    assert {get_package(module) for module in import_graph.modules} == {*PACKAGES, "__main__", None}


def test_imports_follow_the_layer_order(import_graph):
    layer_indexes = {package: index for index, layer in enumerate(LAYERS) for package in layer}
    edges = {
        (importer, imported, source, target)
        for importer, imported in iter_imports(import_graph)
        if (source := get_package(importer)) in PACKAGES
        and (target := get_package(imported)) != source
    }
    assert ("crawler", "storage") in {edge[2:] for edge in edges}
    assert not [e[:2] for e in edges if layer_indexes[e[2]] >= layer_indexes.get(e[3], -1)]


def test_modules_have_no_import_cycle(import_graph):
    sorter = TopologicalSorter()
    for importer, imported in iter_imports(import_graph):
        sorter.add(importer, imported)
    assert "webatlas.crawler.spiders.web" in list(sorter.static_order())  # or raises CycleError


def test_packages_are_imported_only_through_webatlas():
    """`import crawler` works in the checkout, but would load each module a second time."""
    bare_imports = []
    for directory in (*PACKAGES, "tests", "benchmarks"):
        for path in (ROOT / directory).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    module = getattr(node, "module", None) or node.names[0].name
                    if module.partition(".")[0] in PACKAGES:
                        bare_imports.append(f"{path}:{node.lineno}")
    assert not bare_imports


def normalize_requirement(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def test_every_imported_package_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = [*project["dependencies"], *extras["s3"], *extras["dask"]]
    declared = set(map(normalize_requirement, requirements))
    graph = grimp.build_graph("webatlas", include_external_packages=True, cache_dir=None)
    imported = {module.partition(".")[0] for module in graph.modules}
    imported -= {"webatlas", *sys.stdlib_module_names}
    assert "scrapy" in imported
    distributions = packages_distributions()
    providers = {name for module in imported for name in distributions.get(module, [module])}
    assert set(map(normalize_requirement, providers)) - declared == set()


def test_every_public_name_resolves():
    assert [getattr(webatlas, name).__name__ for name in webatlas.__all__] == webatlas.__all__
    with pytest.raises(AttributeError, match="Spider"):
        webatlas.Spider  # noqa: B018


def test_the_command_line_starts_without_heavy_libraries():
    code = "import sys, webatlas.app.cli.main as cli; cli.build_parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split()
    assert "argparse" in loaded
    assert not {"scrapy", "numpy", "redis", "fastapi", "tantivy", "aiohttp"} & set(loaded)
