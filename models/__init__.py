"""Models that turn a window into a verdict, and their training and evaluation."""

import os

# ONNX Runtime reads this on its first import; its API call to the same effect can come too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
