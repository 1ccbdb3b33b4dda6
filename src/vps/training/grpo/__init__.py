"""Paired GRPO. Start reading at `loop.py`; the loss is in `update.py` and `objective.py`."""
