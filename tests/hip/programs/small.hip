// Without the runtime's header, it compiles in a moment.
extern "C" __attribute__((global)) void nothing() {}
