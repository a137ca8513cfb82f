#include "cpu/cpu.h"

#include <cstdlib>
#include <string_view>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace batchfeed::cpu {
namespace {

Features detect() {
  Features found;
  const char* wish = std::getenv("BATCHFEED_SIMD");
  if (wish && std::string_view(wish) == "portable") return found;
#ifdef __x86_64__
  // Older compilers cannot name F16C and MOVBE, so those two come from CPUID itself.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  __builtin_cpu_init();
  found.sse42 = __builtin_cpu_supports("sse4.2");
  found.avx2 = __builtin_cpu_supports("avx2") && (ecx & bit_F16C) != 0;
  found.bmi2 =
      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") && (ecx & bit_MOVBE) != 0;
#endif
  return found;
}

}  // namespace

const Features& features() {
  static const Features found = detect();
  return found;
}

}  // namespace batchfeed::cpu
