"""Who can reach a cluster: its ports, its keys and TLS."""

import contextlib
import os
import shutil
import socket
import ssl
import subprocess
import sys

import pytest

import gputensor as gt

distributed = pytest.importorskip("distributed")


def ports(cluster):
    """Of the scheduler, the workers and their nannies."""
    workers = cluster.client.scheduler_info(-1)["workers"]
    addresses = [cluster.address, *workers, *(worker["nanny"] for worker in workers.values())]
    return {int(address.rpartition(":")[2]) for address in addresses}


def test_it_listens_on_loopback_alone_and_serves_no_http(cluster):
    import psutil

    processes = [psutil.Process(pid) for pid in (os.getpid(), *cluster.client.run(os.getpid).values())]
    listening = {tuple(each.laddr) for p in processes for each in p.net_connections() if each.status == "LISTEN"}
    assert listening == {("127.0.0.1", port) for port in ports(cluster)}
    assert cluster.client.dashboard_link == ""


def test_every_port_demands_the_clusters_own_key(cluster):
    def greets(port, context):
        """Dask speaks first, to whomever it lets in."""
        with (
            contextlib.suppress(ssl.SSLError, ConnectionError),
            socket.create_connection(("127.0.0.1", port)) as raw,
            context.wrap_socket(raw) as secured,
        ):
            return bool(secured.recv(1))
        return False

    ours = cluster.client.security.get_connection_args("client")["ssl_context"]
    keyless = ssl.create_default_context(cafile=cluster.credentials)
    keyless.check_hostname = False
    another = distributed.Security.temporary().get_connection_args("client")["ssl_context"]
    another.load_verify_locations(cluster.credentials)
    for port in ports(cluster):
        assert [greets(port, context) for context in (ours, keyless, another)] == [True, False, False]


def test_only_its_user_can_read_the_key(cluster, monkeypatch):
    file = cluster.credentials
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    scratch = [
        cluster.client.cluster.scheduler.local_directory,
        *cluster.client.run(lambda dask_worker: dask_worker.local_directory).values(),
    ]
    assert all(folder.startswith(str(file.parent)) for folder in scratch)  # Dask imports from these
    monkeypatch.setattr(os, "geteuid", lambda: file.stat().st_uid + 1)
    with pytest.raises(gt.DeviceError, match=r"not a running local cluster of this user's.*security="):
        gt.cluster.connect(cluster.address, timeout=1)


def test_the_key_is_found_however_the_address_is_spelled(cluster):
    for start in ("localhost", "tcp://127.0.0.1"):
        with gt.cluster.connect(f"{start}:{cluster.address.rpartition(':')[2]}") as other:
            assert list(map(str, other.devices())) == list(map(str, cluster.devices()))


def test_keys_that_are_stale_or_not_private_are_not_used(tmp_path, monkeypatch):
    from gputensor._distributed.remote import credentials

    monkeypatch.setattr(credentials, "_root", lambda: tmp_path)
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    for port, pid, mode in ((1, os.getpid(), 0o700), (2, os.getpid(), 0o770), (3, ended.pid, 0o700)):
        (folder := tmp_path / f"gputensor-cluster-{pid}-{port}").mkdir()
        folder.chmod(mode)
        (folder / f"{port}.pem").touch()
    assert [bool(credentials.find(f"tls://127.0.0.1:{port}")) for port in (1, 2, 3)] == [True, False, False]
    assert credentials.find("tls://elsewhere:1") is None
    credentials.private_folder().cleanup()
    assert sorted(folder.name[-1] for folder in tmp_path.iterdir()) == ["1", "2"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_tls_refuses_a_client_without_a_certificate(tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-days", "1"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    files = {
        f"tls_{role}_{part}": path
        for role in ("scheduler", "worker", "client")
        for part, path in (("key", key), ("cert", certificate))
    }
    security = distributed.Security(tls_ca_file=certificate, require_encryption=True, **files)
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with distributed.LocalCluster(
        n_workers=1, processes=True, protocol="tls", security=security, worker_dashboard_address="127.0.0.1:0", **local
    ) as manager:
        with pytest.raises(gt.DeviceError, match="cannot connect"):
            gt.cluster.connect(
                manager.scheduler_address, security=distributed.Security(tls_ca_file=certificate), timeout=1
            )
        with gt.cluster.connect(manager.scheduler_address, security=security, device="cpu") as cluster:
            assert (gt.ones(1, device=cluster.devices()[0]) + 1).tolist() == [2]
