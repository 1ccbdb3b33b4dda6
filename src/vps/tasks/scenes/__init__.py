"""Seeded large scenes whose questions have exact answers and boxes."""

from vps.tasks.scenes.synth import demo_scene, synthesize

__all__ = ["demo_scene", "synthesize"]
