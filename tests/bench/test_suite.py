import subprocess
import sys


def test_the_benchmarks_run_and_their_results_are_accurate(pytestconfig):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "bench",
        "--benchmark-disable",
        "--quick",
    ]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
