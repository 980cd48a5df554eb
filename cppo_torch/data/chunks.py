"""Passes over large arrays in cache-sized chunks of rows, so that no temporary array is as large as the data."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

CHUNK_BYTES = 1 << 19
MAX_THREADS = 4  # more would only compete for memory bandwidth
MIN_CHUNKS_PER_THREAD = 8
REDUCTION_WIDTH = 2048  # NumPy reduces along axis 0 quickly only if rows have about this many elements


def count_cores() -> int:
    return os.process_cpu_count() or 1


def split_into_chunks(array: np.ndarray) -> list[slice]:
    size = max(CHUNK_BYTES // max(array[:1].nbytes, 1), 1)
    return [slice(start, min(start + size, len(array))) for start in range(0, len(array), size)]


def apply_to_chunks(function: Callable[[slice], object], array: np.ndarray) -> None:
    """Call `function` on every chunk of `array`, in any order. NumPy releases the GIL, so threads run in parallel."""
    chunks = split_into_chunks(array)
    thread_count = min(count_cores(), MAX_THREADS, max(len(chunks) // MIN_CHUNKS_PER_THREAD, 1))

    def run_thread(index: int) -> None:
        for chunk in chunks[index * len(chunks) // thread_count : (index + 1) * len(chunks) // thread_count]:
            function(chunk)

    if thread_count == 1:
        return run_thread(0)
    with ThreadPoolExecutor(thread_count - 1) as pool:
        results = pool.map(run_thread, range(1, thread_count))
        run_thread(0)
        list(results)


def take_rows(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    result = np.empty((len(indices), *array.shape[1:]), array.dtype)
    apply_to_chunks(lambda chunk: array.take(indices[chunk], axis=0, out=result[chunk], mode="clip"), result)
    return result


def compact_rows(array: np.ndarray, keep_mask: np.ndarray, in_place: bool) -> np.ndarray:
    """Return `array[keep_mask]`. Rows are viewed as opaque records, so each run of kept rows is one memory copy."""
    records = np.ascontiguousarray(array).reshape(len(array), -1).view(f"V{array[:1].nbytes}")[:, 0]
    if not (in_place and records.flags.writeable):
        compacted = records[keep_mask]
    else:
        row_count = 0
        for chunk in split_into_chunks(records):
            selected = records[chunk][keep_mask[chunk]]
            records[row_count : row_count + len(selected)] = selected
            row_count += len(selected)
        compacted = records[:row_count]
    return compacted.view(array.dtype).reshape(-1, *array.shape[1:])


def compare_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return whether each row of `left` equals that of `right`, in float32 if their dtypes differ."""
    is_equal = np.ones(len(left), bool)
    dtype = left.dtype if left.dtype == right.dtype else np.float32

    def compare_chunk(chunk: slice) -> None:
        differs = left[chunk].astype(dtype, copy=False) != right[chunk].astype(dtype, copy=False)
        if differs[0, 0] and differs[:, 0].all():  # shuffled rows
            is_equal[chunk] = False
        else:
            is_equal[chunk.start + np.flatnonzero(differs) // left.shape[1]] = False

    apply_to_chunks(compare_chunk, left)
    return is_equal


def compute_column_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum of each column of `values` [n, d]. Both are NaN for a column with a NaN."""
    width = values.shape[1]
    group_size = max(REDUCTION_WIDTH // width, 1)
    grouped_count = len(values) // group_size * group_size
    grouped = values[:grouped_count].reshape(-1, group_size * width)
    minima, maxima = [values[grouped_count:]], [values[grouped_count:]]

    def reduce_chunk(chunk: slice) -> None:
        minima.append(grouped[chunk].min(axis=0).reshape(-1, width).min(axis=0, keepdims=True))
        maxima.append(grouped[chunk].max(axis=0).reshape(-1, width).max(axis=0, keepdims=True))

    apply_to_chunks(reduce_chunk, grouped)
    return np.concatenate(minima).min(axis=0).astype(float), np.concatenate(maxima).max(axis=0).astype(float)
