from kernelproof.catalog.moe_combine.spec import MoeCombineResult

SPECS = (MoeCombineResult(),)
