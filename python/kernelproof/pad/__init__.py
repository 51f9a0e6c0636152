"""Pad a checkpoint with zero heads and MLP columns, so that it splits over any number of ranks.

Data goes one way: `checkpoint` reads the headers, `inventory` matches each tensor to a rule,
`search` picks the geometry, `plan` says where each tensor's data moves, and `writer` streams it.
`families` and `formats` declare what can be padded, and `engines` judges what will load.
Only the writer and the proof need numpy.
"""
