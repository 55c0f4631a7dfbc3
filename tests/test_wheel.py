"""An install adds only the `webatlas` package, so user modules may share its subpackage names."""

import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile

import pytest

from tests.support.cli_runner import ROOT
from webatlas.core.version import VERSION

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("sdist")]

USER_PROJECT = {
    "scrapy.cfg": "[settings]\ndefault = crawler.settings\n",
    "pipelines.py": "IS_USER_MODULE = True\n",
    "mapper.py": "raise ImportError('the user module was imported')\n",
    "crawler/__init__.py": "",
    "crawler/settings.py": "SPIDER_MODULES = ['crawler.spiders']\n",
    "crawler/spiders/__init__.py": "",
    "crawler/spiders/user.py": "import scrapy\nclass User(scrapy.Spider): name = 'user'\n",
}
USER_SCRIPT = """
import pipelines, webatlas
assert pipelines.IS_USER_MODULE and all(getattr(webatlas, name) for name in webatlas.__all__)
with webatlas.open("webatlas-data") as atlas:
    site = next(iter(atlas.sites()))
    assert isinstance(site, webatlas.Site) and isinstance(atlas.get(site.url), webatlas.Page)
"""
USER_SUBCLASS = "import webatlas\nclass Shop(webatlas.WebSpider): name = 'shop'\n"


def run_command(*command, cwd):
    excluded_variables = ("PYTHONPATH", "REDIS_URL", "WEBATLAS_DATA", "HTTP_PROXY", "HTTPS_PROXY")
    excluded_variables += ("PYTHONDONTWRITEBYTECODE",)
    env = {
        name: value for name, value in os.environ.items() if name.upper() not in excluded_variables
    }
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    return result.stdout


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


@pytest.fixture(scope="module")
def sdist_directory(tmp_path_factory):
    """The unpacked sdist."""
    directory = tmp_path_factory.mktemp("sdist")
    run_command(
        sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", directory, cwd=ROOT
    )
    with tarfile.open(next(directory.glob("*.tar.gz"))) as sdist:
        sdist.extractall(directory, filter="data")
    return directory / f"webatlas-{VERSION}"


@pytest.fixture(params=["wheel", "editable"])
def bin_directory(request, sdist_directory, tmp_path):
    """The `bin` directory of a new venv with webatlas installed and dependencies from this one."""
    build = f"from hatchling import build; build.build_{request.param}({str(tmp_path)!r})"
    is_editable = request.param == "editable"
    run_command(sys.executable, "-c", build, cwd=ROOT if is_editable else sdist_directory)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        top_level_names = {name.partition("/")[0] for name in archive.namelist()}
    package = "_editable_impl_webatlas.pth" if is_editable else "webatlas"
    assert top_level_names == {package, f"webatlas-{VERSION}.dist-info"}

    venv_directory = tmp_path / "environment"
    venv.create(venv_directory, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", venv_directory / "bin/python")
    run_command(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel, cwd=tmp_path)
    # A directory listed in a .pth file is added to sys.path, but its .pth files are not read.
    (packages,) = venv_directory.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return venv_directory / "bin"


def test_install_works_inside_project_named_crawler(bin_directory, serve_site, tmp_path):
    project, python = tmp_path / "project", bin_directory / "python"
    scrapy = (python, "-P", "-m", "scrapy")  # -P searches for modules as the `scrapy` script does
    write_files(project, USER_PROJECT | {"script.py": USER_SCRIPT})
    assert (
        run_command(bin_directory / "webatlas", "--version", cwd=project) == f"webatlas {VERSION}\n"
    )
    assert run_command(*scrapy, "list", cwd=project) == "user\n"
    assert "Site map:" in run_command(bin_directory / "webatlas", "demo", cwd=project)
    run_command(python, "script.py", cwd=project)

    write_files(project, {"crawler/spiders/shop.py": USER_SUBCLASS})
    site = serve_site({"/": '<a href="/next">next</a>', "/next": "<p>the end"})
    for spider, directory in (("shop", project), ("web", ROOT)):
        feed = tmp_path / f"{spider}.json"
        options = ["-s", "DOWNLOAD_DELAY=0", "-s", f"WEBATLAS_DATA={tmp_path / spider}", "-O", feed]
        run_command(*scrapy, "crawl", spider, "-a", f"seeds={site.url}", *options, cwd=directory)
        assert [page["outcome"] for page in json.loads(feed.read_text())] == ["stored"] * 2
