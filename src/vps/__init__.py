"""Visual Parallel Search: questions about images too large for a model to see."""
