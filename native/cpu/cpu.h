// The one place that asks which instructions the CPU has.
#pragma once

namespace batchfeed::cpu {

struct Features {
  bool sse42 = false;  // for CRC-32C
  bool avx2 = false;   // with F16C
  bool bmi2 = false;   // with BMI1 and MOVBE
};

// What this CPU has; nothing if BATCHFEED_SIMD=portable is set. No result depends on it.
const Features& features();

#ifdef __x86_64__
template <auto kFunction, class... Arguments>
__attribute__((target("avx2"), flatten)) auto compiled_for_avx2(Arguments... arguments) {
  return kFunction(arguments...);
}
#endif

// Calls a function whose loops the compiler vectorises, in a copy for AVX2 if the CPU has it.
// Both copies round alike.
template <auto kFunction, class... Arguments>
auto vectorised(Arguments... arguments) {
#ifdef __x86_64__
  static const bool avx2 = features().avx2;
  if (avx2) return compiled_for_avx2<kFunction>(arguments...);
#endif
  return kFunction(arguments...);
}

}  // namespace batchfeed::cpu
