"""From a prompt to a scored group of samples. Start reading at `collector.py`."""
