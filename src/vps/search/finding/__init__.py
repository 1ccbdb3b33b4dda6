"""Finding every instance of a thing in one picture. Start reading at `procedure.py`."""
