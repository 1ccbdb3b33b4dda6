"""Tasks, their scores, the files that hold them and the scenes that make them."""
