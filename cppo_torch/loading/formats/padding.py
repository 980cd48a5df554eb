"""Remove the rows of zeros that pad a preallocated buffer, or episodes of unequal length."""

import numpy as np

from cppo_torch.loading.raw_dataset import RawDataset

MIN_UNFLAGGED_PADDING = 8  # rows


def drop_padding(raw: RawDataset, sequence_length: int) -> None:
    """Drop the trailing rows of zeros of each sequence, unless the system could have reached them."""
    arrays = [raw.observations, raw.actions, raw.rewards, raw.next_observations, raw.times]

    def find_zero_rows(rows: slice) -> np.ndarray:
        selected = [array[rows] for array in arrays if array is not None]
        return ~np.any([part.reshape(len(part), -1).any(axis=1) for part in selected], axis=0)

    padded_sequences = np.flatnonzero(find_zero_rows(slice(sequence_length - 1, None, sequence_length)))
    if not len(padded_sequences) or raw.terminals.all():
        return
    is_padding = np.zeros(len(raw), bool)
    for start in (padded_sequences * sequence_length).tolist():
        stop = start + sequence_length
        filled = np.flatnonzero(~find_zero_rows(slice(start, stop)))
        if not len(filled):
            is_padding[start:stop] = True
        elif _ends_before_zeros(raw, start + int(filled[-1]), stop, is_batched=sequence_length < len(raw)):
            is_padding[start + filled[-1] + 1 : stop] = True
    if is_padding.any() and not is_padding.all():
        indices = np.flatnonzero(is_padding)
        raw.add_note(f"{len(indices):,} rows of zeros are padding, and are dropped ({raw.format_rows(indices)})")
        raw.truncations[:-1] |= is_padding[1:]
        raw.drop_rows(padding=is_padding)


def _ends_before_zeros(raw: RawDataset, index: int, stop: int, is_batched: bool) -> bool:
    zero_count = stop - index - 1
    if raw.terminals[index] or raw.truncations[index]:
        return is_batched or zero_count > 1
    if raw.next_observations is not None:
        return bool(raw.next_observations[index].any())
    is_continuous = (raw.observations[index] % 1).any()  # a discrete state may well remain at zero
    return bool(is_continuous) and (is_batched or zero_count >= MIN_UNFLAGGED_PADDING)
