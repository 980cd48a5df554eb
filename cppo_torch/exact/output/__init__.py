"""The text report and the result files of `cppo exact`."""
