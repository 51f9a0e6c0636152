// A library that is only a name: its calls are those of libkernelproof_sim, which it needs.
