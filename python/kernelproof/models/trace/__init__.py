"""Finds a model's parts by running transformers' code for it, without its weights.

`recording` gives a graph of the forward pass. `norms`, `attention`, `mlp` and `delta_net` run
stretches of it on their own data, against the formulas of our ops. `survey` reports the rest as
not covered. No name of a class or of a config's key decides what a part is.
"""
