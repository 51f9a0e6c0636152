from kernelproof.catalog.activation.spec import ActAndMul, Gated

SPECS = (Gated("silu"), Gated("gelu"), Gated("gelu_tanh"), ActAndMul())
