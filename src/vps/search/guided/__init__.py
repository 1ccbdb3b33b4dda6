"""The guided strategy: a fixed procedure over the same two tools. Start at `controller.py`."""
