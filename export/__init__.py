"""Builds, quantises and verifies model files."""

from .exporting import ExportResult, export

__all__ = ["ExportResult", "export"]
