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
  const char* variable = std::getenv("BATCHFEED_SIMD");
  const std::string_view most = variable ? variable : "";
  if (most == "portable") return found;
#ifdef __x86_64__
  // Older compilers cannot name F16C, MOVBE and LZCNT, so those come from CPUID itself.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx);
  const bool lzcnt = (ecx & bit_LZCNT) != 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  __builtin_cpu_init();
  found.sse42 = __builtin_cpu_supports("sse4.2");
  found.avx2 = most != "sse4" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
               __builtin_cpu_supports("bmi2") && (ecx & bit_F16C) != 0 && (ecx & bit_MOVBE) != 0 &&
               lzcnt;
  found.avx512 = most != "avx2" && found.avx2 && __builtin_cpu_supports("avx512bw") &&
                 __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                 __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2") &&
                 __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512cd");
#elif defined(__aarch64__)
  found.neon = true;
#endif
  return found;
}

}  // namespace

const Features& features() {
  static const Features found = detect();
  return found;
}

}  // namespace batchfeed::cpu
