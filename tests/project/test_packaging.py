"""The ways to install gputensor, and what it imports."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gputensor as gt

from ..support import ROOT, python

SOURCES = sorted((ROOT / "gputensor").rglob("*.py"))
KERNELS = sorted((ROOT / "kernels").iterdir())
OFFLINE = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_elsewhere(site, *arguments):
    """Runs Python in an empty folder, with `site` on the path in place of this checkout."""
    inherited = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    path = [str(site), *(each for each in inherited if Path(each).resolve() != ROOT.resolve())]
    folder = site.with_name("empty")
    folder.mkdir(exist_ok=True)
    return run(sys.executable, *arguments, cwd=folder, env=os.environ | {"PYTHONPATH": os.pathsep.join(path)})


def copy_of_checkout(target):
    for name in ("gputensor", "kernels"):
        shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, target)
    return target


def installed(folder, requirement):
    run(sys.executable, "-m", "pip", "install", *OFFLINE, "--no-compile", "--target", folder / "site", requirement)
    shutil.rmtree(folder / "source")  # so that nothing can lean on it
    return folder / "site"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return copy_of_checkout(tmp_path_factory.mktemp("checkout") / "source")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, copy_of_checkout(folder / "source"))
    return installed(folder, folder / f"gputensor-{gt.__version__}-py3-none-any.whl")


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    pytest.importorskip("hatchling")
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    folder = tmp_path_factory.mktemp("git")
    source = copy_of_checkout(folder / "source")
    # Under a git hook, GIT_DIR would point these commands at the real repository.
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Test"]):
        run("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *step, cwd=source, env=clean)
    return installed(folder, f"git+{source.as_uri()}")


@pytest.mark.parametrize("way", ["checkout", "wheel", "git_url"])
def test_runs_its_kernels_outside_the_checkout(way, device, request):
    site = request.getfixturevalue(way)
    code = f"""
import gputensor as gt
x = gt.arange(-100_000.0, 100_000.0, device="{device}")
print(gt.__file__, x.device, gt.sum(gt.relu(x)).item(), sep="\\n")
"""
    expected = [str(site / "gputensor" / "__init__.py"), str(device), "4999950000.0"]
    assert run_elsewhere(site, "-c", code).splitlines() == expected


@pytest.mark.parametrize("way", ["wheel", "git_url"])
def test_an_install_has_the_cuda_sources_types_and_command(way, request):
    site = request.getfixturevalue(way)
    assert {path.name for path in site.iterdir()} == {"bin", "gputensor", f"gputensor-{gt.__version__}.dist-info"}
    for kernel in KERNELS:
        assert (site / "gputensor" / "_kernels" / kernel.name).read_bytes() == kernel.read_bytes()
    assert all((site / path.relative_to(ROOT)).exists() for path in [*SOURCES, ROOT / "gputensor" / "py.typed"])
    assert run_elsewhere(site, site / "bin" / "gputensor", "--version") == f"gputensor {gt.__version__}\n"


def test_importing_loads_no_heavy_library():
    result = python("import sys, gputensor; print(*sys.modules)")
    loaded = set(result.stdout.split())
    assert "gputensor" in loaded, result.stderr
    assert not loaded & {"cupy", "llvmlite", "torch", "jax", "ml_dtypes"}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(("packages", "backend"), [({"cupy", "cupyx", "cupy_backends"}, "cuda"), ({"llvmlite"}, "cpu")])
def test_only_its_backend_imports_a_device_library(packages, backend):
    importers = [path for path in SOURCES if packages & set(imported_packages(path))]
    assert importers
    assert [path for path in importers if not path.is_relative_to(ROOT / "gputensor" / "_backends" / backend)] == []


def test_the_package_does_not_know_of_the_simulator():
    mention = re.compile("cudasim|simulator", re.IGNORECASE)
    assert [path for path in SOURCES + KERNELS if mention.search(path.read_text(encoding="utf-8"))] == []
