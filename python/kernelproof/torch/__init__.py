"""The ops as torch operators. Only `tracing` may be imported without torch."""
