"""Importing this lets Lhotse read melmill's datasets, and registers extractors that use melmill's kernel."""

from melmill.lhotse import links, mixers, own_values, reader  # noqa: F401
from melmill.lhotse.extractors import MelmillFbank, MelmillMfcc, MelmillWhisper
from melmill.lhotse.padded import PaddedFeatures

__all__ = ["MelmillFbank", "MelmillMfcc", "MelmillWhisper", "PaddedFeatures"]
