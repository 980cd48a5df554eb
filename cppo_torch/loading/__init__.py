"""From a source to a validated `Dataset`.

`dispatch` selects a reader from `formats`, which returns the source's rows as a `RawDataset`. The steps of
`preprocessing` convert rows to transitions, and `pipeline` runs them. Readers import their libraries on use.
"""

from cppo_torch.config.dataset import Columns, DatasetConfig
from cppo_torch.loading.pipeline import load_dataset

__all__ = ["Columns", "DatasetConfig", "load_dataset"]
