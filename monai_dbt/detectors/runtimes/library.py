"""The one place that imports OpenVINO, with its telemetry off.

``import openvino`` reports itself through the package ``openvino_telemetry``. Where that cannot be imported,
OpenVINO uses a stub of its own that does nothing.
"""

import sys

sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

# One of each for the process: ending one unloads libraries that its models and threads may still use.
core, frontends = openvino.Core(), openvino.frontend.FrontEndManager()

__all__ = ["core", "frontends", "openvino"]
