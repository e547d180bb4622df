"""Compiling CPU kernels, and keeping them on disk."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import pytest

import gputensor as gt
from gputensor._backends import disk_cache
from gputensor._backends.cpu import compiler, launch, threads
from gputensor._codegen.kernel import Kernel, sources
from gputensor._core.scalar import call

from ..support import python

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX owners and modes")

# Prints how many modules it compiled. The sine of a huge number must be linked to the C library.
PROGRAM = """
import numpy as np, gputensor as gt
from gputensor._backends.cpu import compiler
compiled, original = [], compiler._object_code
compiler._object_code = lambda *arguments: compiled.append(1) or original(*arguments)
x = np.geomspace(1, 1e30, 100_000)
np.testing.assert_allclose(gt.sin(gt.asarray(x)).numpy(), np.sin(x), 1e-15)
print(len(compiled))
"""
KEY = disk_cache.key_of("a kernel")


def compilations(folder, **environment):
    done = python(PROGRAM, GPUTENSOR_DEVICE="cpu", GPUTENSOR_CACHE_DIR=folder and str(folder), **environment)
    assert (done.returncode, done.stderr) == (0, "")
    return int(done.stdout)


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_processes_fill_the_cache_together_and_a_later_one_compiles_nothing(folder):
    with ThreadPoolExecutor(3) as pool:
        counts = list(pool.map(compilations, [folder] * 3))
    assert 0 < len(entries(folder)) <= sum(counts)
    assert not any(path.suffix for path in entries(folder))
    assert compilations(folder) == 0


def test_a_damaged_cache_is_mended(folder):
    cold = compilations(folder)
    for path in entries(folder):
        path.write_bytes(path.read_bytes()[:-100])
    assert compilations(folder) == cold > 0
    assert compilations(folder) == 0


def test_a_folder_that_cannot_be_made_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert compilations(tmp_path / "file" / "cache") > 0


@posix
def test_the_default_is_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("GPUTENSOR_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    disk_cache.store(KEY, b"code")
    assert len(entries(tmp_path / "caches" / "gputensor")) == 1
    monkeypatch.delenv("XDG_CACHE_HOME")
    disk_cache.store(KEY, b"code")
    assert [path.parents[1].name for path in entries(tmp_path / "home")] == ["gputensor"]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:32], lambda data: data + b"\0", lambda data: data[:-1] + b"E"],
    ids=["empty", "truncated", "extended", "changed"],
)
def test_a_damaged_entry_is_a_miss(folder, damage):
    disk_cache.store(KEY, b"code")
    assert disk_cache.load(KEY) == b"code"
    (path,) = entries(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert disk_cache.load(KEY) is None


def test_another_kernels_entry_is_a_miss(folder):
    other = disk_cache.key_of("another kernel")
    disk_cache.store(KEY, b"code")
    disk_cache.store(other, b"other code")
    disk_cache._path(other).replace(disk_cache._path(KEY))
    assert disk_cache.load(KEY) is None


@posix
@pytest.mark.parametrize("kind", ["mkdir", "mkfifo"])
def test_an_entry_that_is_no_file_is_a_miss(folder, kind):
    disk_cache.store(KEY, b"code")
    (path,) = entries(folder)
    path.unlink()
    getattr(os, kind)(path, 0o700)
    assert disk_cache.load(KEY) is None
    disk_cache.store(KEY, b"code")
    assert list(path.parent.iterdir()) == [path]


@posix
@pytest.mark.parametrize("mode", [0o770, 0o707])
@pytest.mark.parametrize("level", range(3), ids=["entry", "subfolder", "folder"])
def test_nothing_is_loaded_that_others_can_write(folder, level, mode):
    disk_cache.store(KEY, b"code")
    (path,) = entries(folder)
    [path, *path.parents][level].chmod(mode)
    assert disk_cache.load(KEY) is None


@posix
def test_another_users_folder_is_left_alone(folder, monkeypatch):
    disk_cache.store(KEY, b"code")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert disk_cache.load(KEY) is None
    disk_cache.store(disk_cache.key_of("another kernel"), b"code")
    assert len(entries(folder)) == 1


@posix
def test_the_cache_is_private_under_any_umask(folder):
    before = os.umask(0)
    try:
        disk_cache.store(KEY, b"code")
    finally:
        os.umask(before)
    assert disk_cache.load(KEY) == b"code"


def test_the_cache_is_bounded_and_drops_only_its_own_least_used_entries(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_SUBFOLDERS", 1)
    monkeypatch.setattr(disk_cache, "_LIMIT", 3500)
    keys = [disk_cache.key_of(number) for number in range(4)]
    for age, key in enumerate(keys[:3]):
        disk_cache.store(key, bytes(1000))
        os.utime(disk_cache._path(key), (age, age))
    notes = disk_cache._path(KEY).with_name("notes.txt")
    notes.write_bytes(bytes(9000))
    disk_cache.load(keys[0])
    disk_cache.store(keys[3], bytes(1000))
    assert [disk_cache.load(key) is not None for key in keys] == [True, False, True, True]
    assert notes.exists()


def test_the_key_holds_the_source_the_processor_its_features_and_llvms_version(folder, monkeypatch):
    host, source = compiler.host(), "define i32 @f() { ret i32 1 }"
    monkeypatch.setattr(compiler, "_link", lambda code, source: None)
    for target in host, host, host._replace(processor="generic"), host._replace(flags=f"{host.flags},-crc32"):
        monkeypatch.setattr(compiler, "host", lambda target=target: target)
        compiler.compile_functions(source)
    compiler.compile_functions(source.replace("1", "2"))
    monkeypatch.setattr(llvm, "llvm_version_info", (1, 0, 0))
    compiler.compile_functions(source)
    assert len(entries(folder)) == 5


def test_invalid_ir_is_an_error_and_is_not_kept(folder):
    with pytest.raises(RuntimeError, match="reference their own value"):
        compiler.compile_functions("define i32 @f() { %a = add i32 %a, 1\n ret i32 %a }", "f")
    assert not folder.exists()


@pytest.fixture
def for_arm(monkeypatch):
    """Compiles for AArch64 in place of this processor, and links nothing. It lists the objects."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm, objects = compiler.Target("aarch64-unknown-linux-gnu", "generic", "+neon"), []
    try:
        llvm.Target.from_triple(arm.triple)
    except RuntimeError:
        pytest.skip("this llvmlite has no AArch64 target")

    def compile_functions(source, *names, level=2):
        objects.append(compiler._object_code(source, arm, level))
        return [0] * len(names)

    monkeypatch.setattr(compiler, "host", lambda: arm)
    monkeypatch.setattr(compiler, "features", lambda: frozenset(["neon"]))
    monkeypatch.setattr(compiler, "compile_functions", compile_functions)
    return objects


def assert_arm_without_runtime_calls(code):
    assert (code[:4], code[18]) == (b"\x7fELF", 183)
    assert b"\0__" not in code  # such as __truncsfhf2, which no loaded library may have


def test_the_thread_pool_compiles_for_arm(for_arm):
    threads._native.__wrapped__()
    assert_arm_without_runtime_calls(*for_arm)


@pytest.mark.parametrize("dtype", [gt.float16, gt.bfloat16, gt.float32, gt.float64], ids=str)
@pytest.mark.parametrize("step", [1, 2])
def test_kernels_compile_for_arm(for_arm, dtype, step):
    (x,) = sources("input", [dtype])
    x = x.cast(dtype if dtype.itemsize > 2 else gt.float32)
    result = call("pow", call("tanh", call("sin", x)), call("erfc", call("log1p", call("erf", x)))).cast(dtype)
    shape, size = (1 << 24,), dtype.itemsize
    launch.MapLaunch(
        Kernel("mixed", [dtype], [result]), [(shape, (size * step,), dtype), (shape, (size,), dtype)], fresh=[True]
    )
    assert_arm_without_runtime_calls(*for_arm)
