// A quicker decoder for the PNGs that masks are: one band, and wide areas of one value.
#pragma once

#include <optional>

#include "base/image.h"

namespace batchfeed::png {

// The stored levels or indices, a byte each. Gives nothing for any other kind of PNG and for any
// damage, both of which are libpng's to deal with.
std::optional<Image> decode_flat(const Bytes& bytes, Scratch& scratch);

}  // namespace batchfeed::png
