// The extension module. Its Python signatures and docs are in batchfeed/_native.pyi.
#include "bindings/bindings.h"
#include "kernels/kernels.h"

NB_MODULE(_native, module) {
  using namespace batchfeed;
  using namespace batchfeed::bindings;

  // A program may well exit with a loader still running.
  nb::set_leak_warnings(false);

  module.attr("SIMD") = kernels().name;

  for (const auto* entry = Registration::first; entry; entry = entry->next) entry->bind(module);
}
