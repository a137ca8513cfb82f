// The one place that asks which instructions the CPU has.
#pragma once

namespace batchfeed::cpu {

struct Features {
  bool sse42 = false;
  bool avx2 = false;    // with F16C, BMI1, BMI2, LZCNT and MOVBE
  bool avx512 = false;  // with BW, CD, DQ, VL, VBMI, VBMI2 and VNNI
  bool neon = false;
};

// What this CPU has; no more than BATCHFEED_SIMD names, if that is portable, sse4 or avx2.
// No result depends on it.
const Features& features();

#ifdef __x86_64__
template <auto kFunction, class... Arguments>
__attribute__((target("avx2,bmi,bmi2,lzcnt,movbe"),
               flatten)) auto compiled_for_avx2(Arguments... arguments) {
  return kFunction(arguments...);
}

#ifdef __clang__
#define BATCHFEED_WIDE_VECTORS
#else
#define BATCHFEED_WIDE_VECTORS ",prefer-vector-width=512"
#endif
template <auto kFunction, class... Arguments>
__attribute__((target("avx512bw,avx512dq,avx512vl,avx512vbmi" BATCHFEED_WIDE_VECTORS),
               flatten)) auto compiled_for_avx512(Arguments... arguments) {
  return kFunction(arguments...);
}
#endif

// Calls a function whose loops the compiler vectorises, in a copy for the CPU's widest vectors.
// All copies round alike.
template <auto kFunction, class... Arguments>
auto vectorised(Arguments... arguments) {
#ifdef __x86_64__
  static const Features has = features();
  if (has.avx512) return compiled_for_avx512<kFunction>(arguments...);
  if (has.avx2) return compiled_for_avx2<kFunction>(arguments...);
#endif
  return kFunction(arguments...);
}

// The same for a function that reads bits, whose shifts take one instruction with BMI2.
template <auto kFunction, class... Arguments>
auto with_fast_shifts(Arguments... arguments) {
#ifdef __x86_64__
  static const bool avx2 = features().avx2;
  if (avx2) return compiled_for_avx2<kFunction>(arguments...);
#endif
  return kFunction(arguments...);
}

}  // namespace batchfeed::cpu
