from kernelproof.catalog.moe_topk.spec import MoeFusedTopk

SPECS = (MoeFusedTopk(),)
