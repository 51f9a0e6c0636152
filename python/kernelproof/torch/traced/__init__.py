"""Runs a torch reference in float64, with an error beside each value.

The reference sees tensors of its own dtypes and devices, which hold nothing. Their numbers are in
`shadows`. `mode` takes each aten op to its rule, in one of the other files, or to a decomposition.
"""
