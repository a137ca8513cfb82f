// The extension module. Its Python signatures and docs are in batchfeed/_native.pyi.
#include "bindings/bindings.h"
#include "codecs/jpeg.h"
#include "codecs/png.h"
#include "io/inflate.h"
#include "kernels/kernels.h"

NB_MODULE(_native, module) {
  using namespace batchfeed;
  using namespace batchfeed::bindings;

  // A program may well exit with a loader still running.
  nb::set_leak_warnings(false);

  const auto text = [](const char* value) {
    return value ? nb::object(nb::str(value)) : nb::none();
  };
  module.attr("JPEG") = text(jpeg::version());
  module.attr("PNG") = text(png::version());
  module.attr("ZLIB") = text(zlib_library());
  module.attr("DIGEST") = text(digest_name());
  module.attr("SIMD") = text(kernels().name);

  for (const auto* entry = Registration::first; entry; entry = entry->next) entry->bind(module);
}
