"""The ops as torch operators, and the tracing of references written in torch."""
