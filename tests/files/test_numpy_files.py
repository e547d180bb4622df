"""NumPy's formats: what is written can be read, digit for digit, and no write is lost."""

import gzip
import io

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..support import DTYPES, assert_same


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_comes_back(device, tmp_path, dtype):
    host = (np.arange(6).reshape(2, 3) * 1.5).astype(dtype)
    x = gt.asarray(host)
    gnp.save(tmp_path / "x", x.T)
    gnp.savez_compressed(tmp_path / "x", x=x, one=x[0, 1])
    for mode in (None, "r", "c"):
        assert_same(gnp.load(tmp_path / "x.npy", mode), host.T)
    with gnp.load(tmp_path / "x.npz") as archive:
        assert_same(archive["x"], host)
        assert_same(archive["one"], host[0, 1])


def test_bfloat16_as_text(device, tmp_path):
    host = np.array([1.5, 3e30], gt.bfloat16)
    gnp.savetxt(path := tmp_path / "x", gt.asarray(host))
    for dtype in (gt.bfloat16, "bfloat16", gt.bfloat16.type):
        assert_same(gnp.loadtxt(path, dtype), host)
        assert_same(gnp.genfromtxt(path, dtype), host)
        assert_same(gnp.fromfile(path, dtype, sep=" "), host)
        assert_same(gnp.fromstring(path.read_text(), dtype, sep=" "), host)


@pytest.mark.parametrize("stored", ["<f8", ">f8", gt.bfloat16], ids=str)
def test_a_write_to_a_mapped_file_arrives_or_is_refused(device, tmp_path, stored):
    np.save(path := tmp_path / "x.npy", np.zeros((2, 3), stored, order="F"))
    gnp.load(path, mmap_mode="c")[0] = 2
    with pytest.raises(ValueError, match="read-only"):
        gnp.load(path, mmap_mode="r")[0] = 3
    assert not gnp.load(path).any()
    if device == "cpu" and stored != ">f8":
        gnp.load(path, mmap_mode="r+")[1] += 1
        assert gnp.load(path)[:, 0].tolist() == [0, 1]
    else:
        with pytest.raises(ValueError, match="could not reach the file"):
            gnp.load(path, mmap_mode="r+")


@pytest.mark.parametrize("stored", ["<u2", ">u2"])
def test_a_write_to_a_buffer_arrives_or_is_refused(device, stored):
    x = gnp.frombuffer(buffer := bytearray(b"\1\1"), stored)
    assert x.tolist() == [257]
    if device == "cpu" and stored == "<u2":
        x[0] = 0
        assert buffer == bytes(2)
    else:
        with pytest.raises(ValueError, match="read-only"):
            x[0] = 0


@pytest.mark.parametrize("read", [gnp.loadtxt, gnp.genfromtxt])
def test_unpacked_fields_keep_their_dtypes(device, read):
    times, values = read(["1700000000123456789 0.5", "1 2"], dtype="i8,f4", unpack=True)
    assert_same(times, np.array([1700000000123456789, 1]))
    assert_same(values, np.array([0.5, 2], np.float32))
    assert_same(read(["1 2", "3 4"], unpack=True), np.array([[1.0, 3], [2, 4]]))
    assert read(["1 2"], dtype="i8,f4").tolist() == (1, 2)


@pytest.mark.parametrize("read", [gnp.loadtxt, gnp.genfromtxt])
def test_a_byte_order_mark_is_not_data(tmp_path, read):
    text, path = "1,2\r\n3,4\r\n", tmp_path / "table.csv"
    for encoding in ("utf-16", "utf-32", "utf-8-sig"):
        path.write_bytes(text.encode(encoding))
        assert read(path, delimiter=",").tolist() == [[1, 2], [3, 4]]
    (packed := tmp_path / "table.csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    with open(path, encoding="utf-8") as opened:
        for source in (str(packed), opened, io.BytesIO(path.read_bytes()), ["\ufeff1,2", "3,4"]):
            assert read(source, delimiter=",", encoding="utf-8").tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("read", [gnp.loadtxt, gnp.genfromtxt])
def test_an_open_file_can_be_read_in_parts(read):
    file = io.StringIO("1\n2\n3\n4\n")
    assert [read(file, max_rows=2).tolist() for _ in range(2)] == [[1, 2], [3, 4]]


@pytest.mark.parametrize("stored", ["<f8", ">f8"])
def test_a_write_to_numpys_memmap_arrives_or_is_refused(device, tmp_path, stored):
    mapped = np.memmap(path := tmp_path / "x", stored, "w+", shape=(2, 3))
    for given in (mapped, mapped.T, mapped[0]):
        if device == "cpu" and stored == "<f8":
            gnp.asarray(given)[0] = 1
            assert np.fromfile(path, stored)[0] == 1
            mapped[...] = 0
        else:
            with pytest.raises(ValueError, match="read-only"):
                gnp.asarray(given)[0] = 1
    for separate in (gnp.array(mapped), gnp.asarray(mapped, gt.float32), gnp.asarray(mapped.copy())):
        separate += 1
        assert separate.all() and not mapped.any()
    gnp.add(gt.ones(3), 1, out=mapped[0])
    gnp.copyto(mapped[1], gt.arange(3.0))
    gnp.put(mapped, [0], gt.asarray(7.0))
    assert np.fromfile(path, stored).tolist() == [7, 2, 2, 0, 1, 2]
