"""The random streams of a batch of samples, advanced together.

Sample n draws exactly what `numpy.random.default_rng([seed, n])` would. Creating that generator
takes longer than a GPU takes to solve a small sample, so its seeding (O'Neill's seed_seq_fe) and
its generator (PCG XSL RR 128/64) run here on arrays with one element for each sample.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

LOW_WORD = 2**32 - 1
POOL_SIZE = 4  # 32-bit words
MULTIPLIER_HIGH, MULTIPLIER_LOW = divmod(0x2360ED051FC65DA44385DF649FCCF645, 2**64)
NORMALS_PER_TASK = 2**18


class RandomStreams:
    """One stream for each of `samples`. `suffix` selects another stream of the same sample."""

    def __init__(self, seed: int, samples: np.ndarray, suffix: tuple[int, ...] = ()) -> None:
        self.samples = samples
        self._seed = seed
        self._suffix = suffix
        self._spare_words = np.zeros(len(samples), np.uint64)
        self._has_spare_word = np.zeros(len(samples), bool)

    def __len__(self) -> int:
        return len(self.samples)

    def create_generator(self, index: int) -> np.random.Generator:
        """Return a new NumPy generator at the start of one stream."""
        return np.random.default_rng([self._seed, int(self.samples[index]), *self._suffix])

    def draw_fractions(self) -> np.ndarray:
        """Return what `Generator.random()` would, for each stream."""
        return (self._draw_bits(slice(None)) >> 11) * 2.0**-53

    def draw_uniform(self, low: float, high: float) -> np.ndarray:
        return low + (high - low) * self.draw_fractions()

    def draw_integers(self, low: int, high: int) -> np.ndarray:
        """Return integers from `low` to `high` inclusive, fewer than 2³², by Lemire's method."""
        count = high - low + 1
        result = np.full(len(self), low)
        pending = np.arange(len(self) if count > 1 else 0)
        while len(pending):
            product = self._draw_words(pending) * np.uint64(count)
            result[pending] = low + (product >> 32).astype(int)
            pending = pending[product & LOW_WORD < 2**32 % count]
        return result

    def draw_normal(
        self, shape: tuple[int, ...], transform: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return `transform` of standard normals (sample, *shape), which must be the only draw.

        `transform` receives a few samples at a time, on several threads.
        """
        states = np.transpose(self._state).tolist()
        task_size = max(NORMALS_PER_TASK // int(np.prod(shape)), 1)

        def draw_task(first: int) -> np.ndarray:
            generator = np.random.Generator(bit_generator := np.random.PCG64(0))
            state = bit_generator.state
            noise = np.empty((len(states[first : first + task_size]), *shape))
            for row, words in zip(noise, states[first : first + task_size], strict=True):
                state["state"] = {
                    "state": words[0] << 64 | words[1],
                    "inc": words[2] << 64 | words[3],
                }
                bit_generator.state = state
                generator.standard_normal(out=row)
            return transform(noise)

        first_part = draw_task(0)
        if len(self) <= task_size:
            return first_part
        result = np.empty((len(self), *first_part.shape[1:]), first_part.dtype)
        result[:task_size] = first_part

        def store_task(first: int) -> None:
            result[first : first + task_size] = draw_task(first)

        with ThreadPoolExecutor(get_thread_count()) as threads:
            list(threads.map(store_task, range(task_size, len(self), task_size)))
        return result

    @cached_property
    def _state(self) -> np.ndarray:
        """The high and low halves of each stream's state, then those of its increment."""
        seeds = np.empty((4, len(self)), np.uint64)
        samples = self.samples.astype(np.uint64)
        is_long = samples > LOW_WORD
        for members in (np.flatnonzero(~is_long), np.flatnonzero(is_long)):
            if len(members):
                sample_words = [samples[members] & LOW_WORD, samples[members] >> 32]
                sample_words = sample_words[: 1 + int(is_long[members[0]])]
                words: list = [*_split_into_words(self._seed), *sample_words, *self._suffix]
                entropy = [np.broadcast_to(word, len(members)).astype(np.uint32) for word in words]
                seeds[:, members] = _expand_entropy(entropy)
        increment = seeds[2] << 1 | seeds[3] >> 63, seeds[3] << 1 | 1
        state = np.array([*_add(increment, (seeds[0], seeds[1])), *increment])
        state[:2] = _advance(state)
        return state

    def _draw_bits(self, members: np.ndarray | slice) -> np.ndarray:
        high, low = self._state[:2, members] = _advance(self._state[:, members])
        mixed = high ^ low
        rotation = high >> 58
        return mixed >> rotation | mixed << (64 - rotation & 63)

    def _draw_words(self, members: np.ndarray) -> np.ndarray:
        """Return 32 bits from each stream: the low half of a new draw, or else its high half."""
        words = self._spare_words[members]
        needs_draw = ~self._has_spare_word[members]
        bits = self._draw_bits(members[needs_draw])
        words[needs_draw] = bits & LOW_WORD
        self._spare_words[members[needs_draw]] = bits >> 32
        self._has_spare_word[members] = needs_draw
        return words


def get_thread_count() -> int:
    from numba import config

    return int(config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def _split_into_words(value: int) -> list[int]:
    return [value >> shift & LOW_WORD for shift in range(0, max(value.bit_length(), 1), 32)]


def _iterate_hash_constants(first: int, multiplier: int) -> Iterator[tuple[int, int]]:
    while True:
        yield first, (first := first * multiplier & LOW_WORD)


def _hash_words(words: np.ndarray, constants: Iterator[tuple[int, int]]) -> np.ndarray:
    mask, multiplier = next(constants)
    words = (words ^ np.uint32(mask)) * np.uint32(multiplier)
    return words ^ words >> 16


def _expand_entropy(entropy: list[np.ndarray]) -> np.ndarray:
    """Return `SeedSequence(entropy).generate_state(4, uint64)` as (4, stream)."""
    constants = _iterate_hash_constants(0x43B0D7E5, 0x931E8875)
    padded = [*entropy, *[entropy[0] * 0] * POOL_SIZE]
    pool = [_hash_words(words, constants) for words in padded[:POOL_SIZE]]
    for source in range(max(len(entropy), POOL_SIZE)):
        for target in (target for target in range(POOL_SIZE) if target != source):
            hashed = _hash_words(pool[source] if source < POOL_SIZE else entropy[source], constants)
            mixed = np.uint32(0xCA01F9DD) * pool[target] - np.uint32(0x4973F715) * hashed
            pool[target] = mixed ^ mixed >> 16
    constants = _iterate_hash_constants(0x8B51F9DD, 0x58F38DED)
    words = np.array([_hash_words(words, constants) for words in pool * 2], np.uint64)
    return words[0::2] | words[1::2] << 32


def _add(left: tuple, right: tuple) -> tuple[np.ndarray, np.ndarray]:
    """Add 128-bit integers, each given as its high and low halves."""
    low = left[1] + right[1]
    return left[0] + right[0] + (low < right[1]), low


def _advance(state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return state · multiplier + increment, modulo 2¹²⁸."""
    high, low, *increment = state
    factor_high, factor_low = divmod(MULTIPLIER_LOW, 2**32)
    low_word = low & LOW_WORD
    high_word = low >> 32
    middle = high_word * factor_low + (low_word * factor_low >> 32)
    carry = (middle >> 32) + (low_word * factor_high + (middle & LOW_WORD) >> 32)
    product_high = high * MULTIPLIER_LOW + low * MULTIPLIER_HIGH + high_word * factor_high + carry
    return _add((product_high, low * MULTIPLIER_LOW), tuple(increment))
