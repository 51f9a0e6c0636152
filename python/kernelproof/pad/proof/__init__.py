"""Show on small random models that a padded checkpoint, split over ranks, computes what it did.

`samples` makes the checkpoints, and `engine` runs them as a tensor-parallel engine would. Neither
uses the padder's rules, geometry or formats, so a mistake there cannot cancel out here.
"""
