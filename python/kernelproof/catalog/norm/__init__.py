from kernelproof.catalog.norm.spec import FusedAddRmsNorm, RmsNorm

SPECS = (RmsNorm(), FusedAddRmsNorm())
