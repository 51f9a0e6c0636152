from kernelproof.specs.moe.combine import MoeCombineResult
from kernelproof.specs.moe.index import MoeComputeIndex
from kernelproof.specs.moe.topk import MoeFusedTopk

SPECS = (MoeFusedTopk(), MoeComputeIndex(), MoeCombineResult())
