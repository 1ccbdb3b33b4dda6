"""Training data: trajectories, tile labels, difficulty, splits and audits."""
