"""The manual's examples run, its links resolve, and the files that repeat a version agree."""

import importlib
import pkgutil
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import run_cli

import benchmarks
import daskcluster as dc

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = [page for page in PAGES if page.parent.name == "tutorials"]
BENCHMARK_MODULES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]


def get_page_id(page):
    return str(page.relative_to(ROOT))


def find_code_blocks(page):
    """Return the (language, code) pairs of a page's Python and shell blocks."""
    return re.findall(r"```(python|sh)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def find_python_examples(page):
    if page in TUTORIALS or page.parent.name == "reference":  # The reference repeats doctests.
        return []
    return [code for language, code in find_code_blocks(page) if language == "python"]


def find_anchors(page):
    """Return the anchors that GitHub generates for a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def tutorial_inputs(public_data, tmp_cwd):
    """Copy the public datasets to the names that the tutorials use."""
    store = public_data / "zarr/pbmc68k_reduced.zarr"
    for path in store.rglob("*"):  # copytree would keep read-only modes.
        if path.is_file():
            copy_path = tmp_cwd / "pbmc.zarr" / path.relative_to(store)
            copy_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy_path)
    temperatures = xr.open_zarr(public_data / "grids/tos.v3.zarr")
    for year in ("2001", "2002"):
        temperatures.sel(time=year).to_netcdf(f"tos_{year}.nc")
    shutil.copyfile(public_data / "geo/quakes_sanjacinto.csv", "quakes.csv")
    with np.load(public_data / "real/clinc150_minilm_int8.npz") as archive:
        np.save("embeddings.npy", archive["X"] * archive["scale"])
        np.save("intents.npy", archive["names"][archive["y"]])


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(find_python_examples, PAGES)), ids=get_page_id)
def test_page_python_examples_run(page, tmp_cwd):
    exec("\n".join(find_python_examples(page)), {"__name__": "__main__"})


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=get_page_id)
def test_tutorial_on_public_data_writes_its_figure(page, tutorial_inputs):
    namespace = {"__name__": "__main__"}
    for language, code in find_code_blocks(page):
        if language == "python":
            exec(code, namespace)
            continue
        for command_line in code.replace("\\\n", "").splitlines():
            result = run_cli(command_line.removeprefix("daskcluster "))
            assert result.exit_code == 0, result.output
    assert Path(f"{page.stem}.png").exists()


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_page_relative_links_resolve(page):
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', page.read_text(encoding="utf-8"))
    for link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in find_anchors(target), link


@pytest.mark.parametrize("module_name", BENCHMARK_MODULES)
def test_benchmark_module_imports(module_name):
    assert importlib.import_module(f"benchmarks.{module_name}").__doc__


def test_image_and_package_require_python_version_of_version_file():
    version = (ROOT / ".python-version").read_text().strip()
    assert f"ARG PYTHON_VERSION={version}\n" in (ROOT / "deploy/Dockerfile").read_text()
    assert f'requires-python = ">={version}"' in (ROOT / "pyproject.toml").read_text()


def test_kubernetes_manifests_use_package_version():
    for kind in ("cluster", "job"):
        manifest = ROOT / "deploy/kubernetes" / kind / "kustomization.yaml"
        assert f"newTag: {dc.__version__}" in manifest.read_text()
