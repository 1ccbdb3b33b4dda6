"""SmolVLM on a CPU through OpenVINO. Nothing here imports torch, which alone takes seconds."""

import os

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # importing openvino would report it otherwise
