import numpy as np

from solvers.backends import select_backend


def relative_error(values, truth):
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


def stored_points(dataset, t):
    """The physical points of the stored grid at t."""
    return np.meshgrid(*dataset.layout.similarity.x(t, *dataset.layout.axes), indexing="ij")


def vortex_spec(*terms, **keys):
    """Each term is (amplitude, center, width)."""
    terms = [dict(zip(("amplitude", "center", "width"), term, strict=True)) for term in terms]
    return {"equation": "navier-stokes", "initial": {"kind": "gaussians", "terms": terms}, **keys}


def steps_spec(edges, heights, **keys):
    initial = {"kind": "steps", "edges": list(edges), "heights": list(heights)}
    return {"equation": "burgers", "initial": initial, **keys}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def files_of(folder):
    """By name within the folder, so that two datasets can be compared."""
    return {str(path.relative_to(folder)): content for path, content in contents(folder).items()}


def flip_a_bit(path, offset=10):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def get_steps(spec, sample=0):
    """Return the edges and the heights of a sample of step functions."""
    profiles = spec.draw_problems([sample]).profiles
    return profiles.edges[0], profiles.heights[0]


def sample_initial_data(spec, samples, length, size):
    """Return the initial data (sample, size or 1, size) on a grid from 0 to `length`."""
    origin = np.zeros((1, spec.space.dimensions))
    problems = spec.draw_problems(samples)
    return problems.sample_grids(select_backend("cpu"), origin, np.array([length / size]), size)
