"""Attention with a sliding window, a prefix of compressed keys, and sinks."""
