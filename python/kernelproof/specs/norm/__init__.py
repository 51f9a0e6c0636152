from kernelproof.specs.norm.spec import FusedAddRmsNorm, RmsNorm

SPECS = (RmsNorm(), FusedAddRmsNorm())
