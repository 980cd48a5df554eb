"""The file name suffixes of each format."""

HDF5 = (".hdf5", ".h5", ".hdf")
NPZ = (".npz",)
TEXT = (".csv", ".tsv", ".txt")
JSON = (".json", ".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
FEATHER = (".feather", ".arrow", ".ipc")
SPREADSHEET = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
SUPPORTED = HDF5 + NPZ + TEXT + JSON + PARQUET + FEATHER + SPREADSHEET + COMPRESSED
UNSUPPORTED = (".pkl", ".pickle", ".pt", ".pth", ".npy", ".mat")  # a file with any other suffix is read as text
