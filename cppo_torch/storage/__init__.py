"""On-disk formats and their migrations. This file imports nothing, so that `json_files` loads without torch."""
