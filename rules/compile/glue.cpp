// Has the compiler emit the sample of a precompiled header, with all the inline code that it uses.
// The linker drops this pointer, and with it what no other file uses.
[[gnu::used]] static const auto kSample = &FATWOOD_SAMPLE::use;
