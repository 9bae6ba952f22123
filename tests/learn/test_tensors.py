import copy
import shutil

import numpy as np
import psutil
import pytest

import learn
import solvers
from learn.tensors import as_array
from solvers.exact import cole_hopf


def test_a_tensor_is_a_map_of_the_chunk_file(box, tmp_path):
    dataset = solvers.open_dataset(shutil.copytree(box.path, tmp_path / "d.zarr"))
    tensor = learn.frames_tensor(dataset)
    assert np.array_equal(tensor, box.frames())
    with dataset.chunk_path(0).open("r+b") as chunk:
        chunk.write(np.float64(123.0).tobytes())
    assert tensor[0, 0] == 123  # a copy could not have seen that


def test_writing_to_a_tensor_spares_the_file(box):
    before = box.chunk_path(0).read_bytes()
    zeros = learn.frames_tensor(box).zero_()
    assert box.evaluate(1, -1) == pytest.approx(cole_hopf(1, -1, [-1, 0, 1], [1, -1]))
    del zeros
    assert box.chunk_path(0).read_bytes() == before
    assert learn.frames_tensor(box).any()


def test_all_samples_at_once_take_one_descriptor_a_chunk(tmp_path):
    spec = solvers.load_spec("random-steps", ["samples=50", "times=1"])
    dataset, process = solvers.generate(spec, tmp_path / "d.zarr"), psutil.Process()
    before = process.num_fds()
    tensors = [learn.frames_tensor(dataset, sample) for sample in range(50)]
    assert process.num_fds() <= before + 1
    assert np.array_equal(tensors[49], copy.deepcopy(dataset).frames(49))


def test_a_solution_reaches_pytorch_and_returns_without_a_copy(backend):
    solution = solvers.solve(solvers.load_spec("random-steps", ["samples=2", "times=1"]), backend)
    tensor = learn.frames_tensor(solution, 1)
    tensor[0, 0] = 7
    as_array(tensor, backend)[0, 1] = 8
    assert solution.host_frames(1)[0, :2].tolist() == [7, 8]


@pytest.mark.gpu
def test_a_gpu_solution_stays_on_the_gpu():
    solution = solvers.solve("two-gaussians", "cuda")
    tensor = learn.frames_tensor(solution)
    assert tensor.is_cuda
    assert tensor.data_ptr() == solution.field.data.ptr
