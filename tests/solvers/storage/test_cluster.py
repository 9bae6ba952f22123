import os
import signal

import psutil
import pytest
from distributed import Client

import solvers
from solvers import InputError, load_spec
from solvers.workers import _local_cluster, worker_environments
from tests.cuda.fake_cupy import create_fake_backend
from tests.helpers import files_of


def test_a_killed_worker_changes_no_byte_and_nothing_listens_beyond_loopback(tmp_path):
    spec = load_spec("random-steps").replace(samples=96, samples_per_file=4)
    solvers.generate(spec, tmp_path / "alone", "cpu")
    killed, listening = [], set()

    def kill_one(share):
        if share > 0.2 and not killed:
            workers = [p for p in psutil.Process().children() if "spawn_main" in str(p.cmdline())]
            for process in (psutil.Process(), *workers):
                sockets = process.net_connections()
                listening.update(s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN)
            killed.append(workers[0].pid)
            os.kill(killed[0], signal.SIGKILL)

    solvers.generate(spec, tmp_path / "shared", "cpu", kill_one, workers=2)
    assert killed
    assert listening == {"127.0.0.1"}
    assert files_of(tmp_path / "shared") == files_of(tmp_path / "alone")


def test_a_running_cluster_extends_a_dataset_reports_faults_and_is_left_running(steps, tmp_path):
    with _local_cluster(1, "cpu") as cluster, Client(cluster, set_as_default=False) as client:
        solvers.generate(steps.spec.replace(samples=2), tmp_path / "d.zarr", "cpu")
        solvers.generate(steps.spec, tmp_path / "d.zarr", "cpu", scheduler=client)
        assert files_of(tmp_path / "d.zarr") == files_of(steps.path)
        with pytest.raises(InputError, match="set a finer value"):
            solvers.generate(steps.spec.replace(resolution=16), tmp_path / "e", scheduler=client)
        assert [path.name for path in tmp_path.iterdir()] == ["d.zarr"]
        assert client.submit(abs, -1).result() == 1


def test_each_worker_gets_a_gpu_of_its_own(monkeypatch):
    backend = create_fake_backend(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,2,5,0")
    assert [each["CUDA_VISIBLE_DEVICES"] for each in worker_environments(3, backend)] == list("725")
    with pytest.raises(InputError, match="5 workers need a GPU each"):
        worker_environments(5, backend)


@pytest.mark.parametrize("address", ["127.0.0.1", "foo://x:y", ""])
def test_a_malformed_address_is_refused(address, tmp_path):
    with pytest.raises(solvers.InputError, match="cannot join the scheduler"):
        solvers.generate("random-steps", tmp_path / "d.zarr", "cpu", scheduler=address)
